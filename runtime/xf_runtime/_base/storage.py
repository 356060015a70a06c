"""Every file is found, opened and replaced here. What is written appears whole or not at all."""

import errno
import glob
import os
import re
import secrets
import shutil
import stat
import sys
import tempfile
import time
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from io import BufferedReader
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa

from xf_runtime._base.errors import InputError
from xf_runtime._base.leftovers import registered_cleanup
from xf_runtime._base.stores import StorePath

STANDARD_STREAM = Path("-")
_DRAFT = re.compile(r"\..+\.[0-9a-f]{8}\.partial")
_SECONDS_TO_LOCK = 0.1
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_STORE_BUFFER = 2**23


def fingerprint(path: Path, *, as_listed: bool = False) -> tuple[int, ...] | None:
    """Return values that change when a file is written or replaced, or None for a pipe.

    Args:
        as_listed: for an object in a store, use the listing that found it, which saves a request.
    """
    if isinstance(path, StorePath):
        return (path.listed if as_listed else None) or path.entry()
    if path == STANDARD_STREAM or not path.is_file():
        return None
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


def open_stream(path: Path, *, to_seek: bool = False) -> BufferedReader:
    """Open a file, a pipe or standard input, to be read from start to end unless `to_seek`."""
    if isinstance(path, StorePath):
        return BufferedReader(path.open_for_arrow() if to_seek else path.stream(), _STORE_BUFFER)
    is_standard = path == STANDARD_STREAM
    return open(sys.stdin.fileno() if is_standard else path, "rb", closefd=not is_standard)


def open_for_arrow(path: Path) -> pa.NativeFile:
    """Open a file in which Arrow can seek and read without the GIL."""
    if isinstance(path, StorePath):
        return path.open_for_arrow()
    return pa.OSFile(str(path))


def read_bytes(path: Path, limit: int = -1) -> bytes:
    if isinstance(path, StorePath):
        return path.read(limit)
    with open_stream(path) as file:
        return file.read(limit)


def files_in(folder: Path, pattern: str) -> list[Path]:
    """Return the files directly in a folder whose names match a glob."""
    if isinstance(folder, StorePath):
        return list(folder.files_in(pattern))
    return [path for path in folder.glob(pattern) if path.is_file()]


def files_under(folder: Path) -> list[Path]:
    """Return all the files under a folder, sorted.

    A link to a folder is left out: it often repeats another folder, as `latest` does.
    """
    from pyarrow import fs

    if isinstance(folder, StorePath):
        return sorted(path for path in folder.glob("**/*") if path.is_file())
    root = folder.resolve()
    entries = fs.LocalFileSystem().get_file_info(fs.FileSelector(str(root), recursive=True))
    paths = (Path(entry.path) for entry in entries if entry.is_file)
    return sorted(folder / p.relative_to(root) for p in paths if p.parent == p.parent.resolve())


@contextmanager
def locked(path: Path, *, wait: bool = True) -> Iterator[bool]:
    """Lock a file or folder until the block or the process ends. Yield whether that succeeded."""
    with ExitStack() as stack:
        is_held = False
        with suppress(OSError, ImportError, InputError):  # gone, held, or where there are no locks
            import fcntl

            descriptor = os.open(path, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            is_held = True
        yield is_held


def replace_folder(new: Path, out: Path, aside: Path, replaced: Collection[str]) -> None:
    """Rename the folder `new` to `out`, keeping the mode and group of any folder that is there.

    The old folder stays at `aside` until the new one has taken its name.
    """
    if out.exists():
        with suppress(OSError, AttributeError):  # not a group of ours, or a system with none
            os.chown(new, -1, out.stat().st_gid)
        shutil.copymode(out, new)
        out.rename(aside)
    try:
        new.rename(out)
    finally:
        settle_replacement(out, aside, replaced)


def settle_replacement(out: Path, aside: Path, replaced: Collection[str]) -> None:
    """Finish or undo `replace_folder`. Files not among the `replaced` are the user's, and stay."""
    if not aside.exists():
        return
    if not out.exists():
        aside.rename(out)
        return
    for path in aside.iterdir():
        if path.name not in replaced and not _DRAFT.fullmatch(path.name):
            path.rename(out / path.name)
    shutil.rmtree(aside)


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Write to a hidden neighbour of `path`, which takes its name if the block succeeds."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file to write.")
    if isinstance(path, StorePath):
        require_bucket(path)
        with temporary_file() as spool:
            yield spool
            spool.seek(0)
            path.upload(spool)
        return
    if path.exists() and not path.is_file():  # a pipe or a device must not be replaced
        with path.open("wb") as stream:
            yield stream
        return

    final = path.resolve()  # write through a symbolic link rather than over it
    draft = final.with_name(f".{final.name[:100]}.{secrets.token_hex(4)}.partial")
    with registered_cleanup(partial(_remove, draft)), ExitStack() as stack:
        try:
            final.parent.mkdir(parents=True, exist_ok=True)
            _clear_abandoned(final)
            file = draft.open("xb")
        except OSError as error:
            raise unwritable(path, error) from error
        stack.enter_context(locked(draft))
        try:
            yield file
            sync(file)
            file.close()
            if final.exists():
                shutil.copymode(final, draft)
            draft.replace(final)
        except OSError as error:
            error.filename = error.filename or str(path)
            raise
        finally:
            with suppress(OSError):  # closing tries again to flush to the disk that just failed
                file.close()


@contextmanager
def temporary_file() -> Iterator[BinaryIO]:
    """Yield a file with no name, which no other user can open and no kill can leave behind."""
    try:
        with tempfile.TemporaryFile() as file:
            yield file
    except OSError as error:
        if error.errno in _NO_ROOM:
            error.filename = error.filename or tempfile.gettempdir()
        raise


def unwritable(path: Path, error: OSError) -> Exception:
    """Return the error for a path that could not be made: the user's, unless the disk failed."""
    if error.errno in (*_NO_ROOM, errno.EIO):
        return OSError(error.errno, error.strerror, str(path))
    return InputError(f"{path} cannot be written: {error.strerror}.")


def require_bucket(path: StorePath) -> None:
    """Refuse a path whose bucket is known to be absent."""
    bucket = StorePath(*path.parts[:2])
    is_absent = False
    with suppress(InputError):  # a role may have rights on the objects, and none on the bucket
        is_absent = not bucket.exists()
    if is_absent:
        raise InputError(f"{path} cannot be written: there is no {bucket}.")


@contextmanager
def scratch_folder() -> Iterator[Path]:
    folder = Path(tempfile.mkdtemp(prefix="excelformer-"))
    with registered_cleanup(partial(shutil.rmtree, folder, ignore_errors=True)):
        yield folder


def sync(file: BinaryIO) -> None:
    """Flush a file to the disk, after which a full disk can no longer lose what was written."""
    file.flush()
    if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        os.fsync(file.fileno())


def _remove(draft: Path) -> None:
    with suppress(OSError):
        draft.unlink()


def _clear_abandoned(final: Path) -> None:
    """Remove the drafts of `final` that killed processes have left.

    A live writer locks its draft, so a draft that can be locked is abandoned.
    """
    for draft in final.parent.glob(f".{glob.escape(final.name[:100])}.????????.partial"):
        with locked(draft, wait=False) as is_free, suppress(OSError):
            # A draft that is new and empty may be about to be locked.
            status = draft.stat()
            if is_free and (status.st_size or time.time() - status.st_mtime > _SECONDS_TO_LOCK):
                draft.unlink()


def write_bytes(path: Path, content: bytes) -> None:
    with atomic_write(path) as file:
        file.write(content)
