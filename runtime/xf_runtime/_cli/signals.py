"""Ending a command promptly and tidily when it is told to stop."""

import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from xf_runtime._base import run_cleanups

_SECONDS_TO_UNWIND = 0.6
_STOPS = {
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)
}


@contextmanager
def stopping_on_signals() -> Iterator[None]:
    """Make SIGTERM and SIGHUP act as Ctrl-C does, so that unwinding removes unfinished output.

    Python runs a handler only between the main thread's calls, and a library may swallow its
    exception. So another thread receives the signal too, and ends the process if it lingers.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    signalled, ended = threading.Event(), threading.Event()
    # A signal that is ignored, as under nohup, stays ignored.
    handled = {number for number in _STOPS if signal.getsignal(number) != signal.SIG_IGN}

    def interrupt(*_: object) -> None:
        if not signalled.is_set():  # a second signal must not cut the cleanup short
            signalled.set()
            raise KeyboardInterrupt

    def watch(listener: socket.socket) -> None:
        with listener:
            while number := listener.recv(1):
                if number[0] in handled and not ended.wait(_SECONDS_TO_UNWIND):
                    _exit_now()

    with ExitStack() as stack:
        listener, alarm = socket.socketpair()
        stack.enter_context(alarm).setblocking(False)
        stack.callback(ended.set)
        stack.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(alarm.fileno()))
        threading.Thread(target=watch, args=[listener], daemon=True).start()
        for number in handled:
            stack.callback(signal.signal, number, signal.signal(number, interrupt))
        try:
            yield
        except Exception as error:
            if signalled.is_set():  # as an interrupted import becomes an ImportError
                raise KeyboardInterrupt from error
            raise


def _exit_now() -> None:
    run_cleanups()
    with suppress(OSError):  # the terminal may have hung up
        os.write(sys.stderr.fileno(), b"\nAborted!\n")
    os._exit(1)
