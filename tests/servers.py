"""Real servers on the loopback address, each for the length of a block."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
import tempfile
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

BIN = Path(sys.executable).parent
APART = Path(sys.prefix, "apart")
"""Packages that `make test-integration` keeps out of the environment."""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_for(is_ready, seconds=120):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        with suppress(OSError):
            if is_ready():
                return
        time.sleep(0.1)
    raise TimeoutError


def answers(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=5):
        return True


@contextmanager
def running(command, is_ready, **options):
    process = subprocess.Popen(list(map(str, command)), start_new_session=True, **options)
    try:
        wait_for(lambda: process.poll() is not None or is_ready())
        assert process.poll() is None, f"{command[0]} ended"
        yield
    finally:
        for stop in (signal.SIGINT, signal.SIGKILL):
            with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(process.pid, stop)
                process.wait(15)


@contextmanager
def postgresql():
    """Its URI."""
    programs, port = max(Path("/usr/lib/postgresql").glob("*/bin")), free_port()
    user = {} if os.geteuid() else {"user": "postgres"}  # it refuses to run as root
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o777)
        Path(folder, "password").write_text("hush-hush")
        create = [
            programs / "initdb",
            "data",
            "-U",
            "etl",
            "-A",
            "scram-sha-256",
            "--pwfile=password",
            "-E",
            "UTF8",
            "-N",
        ]
        subprocess.run(create, check=True, capture_output=True, cwd=folder, **user)
        ask = [programs / "pg_isready", "-q", "-h", "127.0.0.1", "-p", str(port)]
        command = [programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", port, "-k", folder]
        with running(command, lambda: not subprocess.call(ask), cwd=folder, **user):
            yield f"postgresql://etl:hush-hush@127.0.0.1:{port}/postgres"


@contextmanager
def triton(repository, *options):
    """Its HTTP and gRPC addresses. It comes with a stub for each Python, to be put in place."""
    home, (http, grpc) = APART / "pytriton" / "tritonserver", (free_port(), free_port())
    version = "{}.{}".format(*sys.version_info)
    shutil.copy(
        home / "python_backend_stubs" / version / "triton_python_backend_stub",
        home / "backends" / "python",
    )
    environment = os.environ | {
        "LD_LIBRARY_PATH": f"{sysconfig.get_config_var('LIBDIR')}:{APART / 'nvidia_pytriton.libs'}",
        "PATH": f"{BIN}:{os.environ['PATH']}",  # where its Python finds the environment
    }
    command = [
        *(home / "bin" / "tritonserver", "--model-repository", repository),
        *(
            "--backend-directory",
            home / "backends",
            "--allow-metrics=false",
            "--exit-timeout-secs=1",
        ),
        *(
            "--http-address=127.0.0.1",
            f"--http-port={http}",
            "--grpc-address=127.0.0.1",
            f"--grpc-port={grpc}",
        ),
        *options,
    ]
    with running(
        command, lambda: answers(f"http://127.0.0.1:{http}/v2/health/ready"), env=environment
    ):
        yield f"127.0.0.1:{http}", f"127.0.0.1:{grpc}"
