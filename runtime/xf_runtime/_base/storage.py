"""Every file is found, opened and replaced here. What is written appears whole or not at all."""

import os
import secrets
import shutil
import sys
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa

from xf_runtime._base.errors import InputError

STANDARD_STREAM = Path("-")


def open_stream(path: Path) -> BinaryIO:
    """A file, a pipe or standard input, to be read from start to end."""
    is_standard = path == STANDARD_STREAM
    return open(sys.stdin.fileno() if is_standard else path, "rb", closefd=not is_standard)


def open_for_arrow(path: Path) -> pa.NativeFile:
    """A file in which Arrow can seek and read without the GIL."""
    return pa.OSFile(str(path))


def read_bytes(path: Path, limit: int = -1) -> bytes:
    with open_stream(path) as file:
        return file.read(limit)


def files_under(folder: Path) -> list[Path]:
    """Sorted. A link to a folder is left out: it often repeats another, as `latest` does."""
    from pyarrow import fs

    root = folder.resolve()
    entries = fs.LocalFileSystem().get_file_info(fs.FileSelector(str(root), recursive=True))
    paths = (Path(entry.path) for entry in entries if entry.is_file)
    return sorted(folder / p.relative_to(root) for p in paths if p.parent == p.parent.resolve())


def replace_folder(new: Path, out: Path, replaced: Collection[str]) -> None:
    """The old folder is only moved aside until the new one has its name.

    Those of its files that are not among the `replaced` are the user's own, and stay.
    """
    if not out.exists():
        new.rename(out)
        return
    aside = Path(tempfile.mkdtemp(prefix=f"{out.name}.old-", dir=out.parent))
    out.rename(aside)
    try:
        new.rename(out)
    except BaseException:
        aside.rename(out)
        raise
    for path in aside.iterdir():
        if path.name not in replaced:
            path.rename(out / path.name)
    shutil.rmtree(aside)


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Write to a hidden neighbour of `path`, which takes its name if the block succeeds."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file to write.")
    if path.exists() and not path.is_file():  # a pipe or a device must not be replaced
        with path.open("wb") as stream:
            yield stream
        return

    final = path.resolve()  # write through a symbolic link rather than over it
    draft = final.with_name(f".{final.name[:100]}.{secrets.token_hex(4)}.partial")
    try:
        final.parent.mkdir(parents=True, exist_ok=True)
        file = draft.open("xb")
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}.") from error
    try:
        yield file
        file.flush()
        os.fsync(file.fileno())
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
        draft.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with atomic_write(path) as file:
        file.write(content)
