"""Byte streams, compressed or not as the file's name says."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from xf_runtime._base import InputError, open_stream, opt

_COMPRESSIONS = (".gz", ".bz2", ".xz", ".zst", ".zip")
READ_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowException)
# How other formats begin, and the suffix under which we read those that we do.
_SIGNATURES = {
    rb"PAR1\x15": ("Parquet", ".parquet"),
    rb"ARROW1\0|\xff{4}": ("Arrow", ".arrow"),
    rb"PK\x03\x04": ("a workbook or an archive", ".xlsx or *.zip"),
    rb"\xd0\xcf\x11\xe0": ("a workbook", ".xls"),
    rb"\x1f\x8b": ("compressed with gzip", ".gz"),
    rb"BZh\d1AY": ("compressed with bzip2", ".bz2"),
    rb"\xfd7zXZ": ("compressed with xz", ".xz"),
    rb"\x28\xb5\x2f\xfd": ("compressed with Zstandard", ".zst"),
    rb"SQLite format 3\0": ("an SQLite database", ""),
    rb".{8}DUCK[\0-\x7f]\0": ("a DuckDB database", ""),
    rb"ORC.{0,32}[\0-\x08]": ("ORC", ""),
    rb"Obj\x01": ("Avro", ""),
    rb"\x89HDF": ("HDF5", ""),
    rb"\x93NUMPY": ("a NumPy array", ""),
    rb"\x80[\x02-\x05]": ("a pickle", ""),
    rb"<stata_dta>": ("a Stata file", ""),
    rb"\$FL[23]@": ("an SPSS file", ""),
    rb"\0{12}\xc2\xea\x81\x60": ("a SAS file", ""),
    rb"%PDF-": ("a PDF", ""),
    rb"(?i)\s*<(?:\?xml|!doctype|html|table)\b": ("XML or HTML", ""),
}


def suffixes(path: Path) -> tuple[str, str]:
    """Return the format's suffix and the compression's, in lower case. Either may be empty."""
    last = path.suffix.lower()
    return (Path(path.stem).suffix.lower(), last) if last in _COMPRESSIONS else (last, "")


@contextmanager
def compressed(stream: IO[bytes], path: Path, mode: str) -> Iterator[Any]:
    """Yield `stream` wrapped in the codec that `path` names, for mode "r" or "w".

    `stream` itself stays open.
    """
    with ExitStack() as stack:
        match suffixes(path)[1]:
            case ".gz":
                yield stack.enter_context(gzip.GzipFile("", mode, 6, stream, mtime=0))
            case ".bz2":
                yield stack.enter_context(bz2.open(stream, mode))
            case ".xz":
                yield stack.enter_context(lzma.open(stream, mode))
            case ".zst" if mode == "r":
                yield stack.enter_context(pa.CompressedInputStream(stream, "zstd"))
            case ".zst":
                yield stack.enter_context(pa.CompressedOutputStream(_Unclosed(stream), "zstd"))
            case ".zip" if mode == "r":
                archive = stack.enter_context(zipfile.ZipFile(stream))
                yield stack.enter_context(_only_member(archive, path))
            case ".zip":
                archive = stack.enter_context(zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED))
                yield stack.enter_context(archive.open(path.stem, "w", force_zip64=True))
            case _:
                yield stream


class _Unclosed(io.RawIOBase):
    """A wrapper that keeps a stream open, so that it can still be synced and renamed.

    Arrow closes the stream that it compresses into.
    """

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        return self._stream.write(data)


def _only_member(archive: zipfile.ZipFile, path: Path) -> IO[bytes]:
    names = [n for n in archive.namelist() if not n.endswith("/") and not n.startswith("__MACOSX")]
    if len(names) != 1:
        raise InputError(f"{path} holds {len(names)} files. Unpack it, and name the table.")
    try:
        return archive.open(names[0])
    except RuntimeError as error:  # a password, or a method such as Deflate64
        raise InputError(f"{path} cannot be opened here ({error}). Unpack it first.") from error


@contextmanager
def open_text(path: Path, name: str, encoding: str) -> Iterator[IO[str]]:
    is_archive = suffixes(path)[1] == ".zip"
    with open_stream(path, to_seek=is_archive) as raw, compressed(raw, path, "r") as stream:
        if stream is raw:
            _refuse_other_formats(raw.peek(), name)
        try:
            yield io.TextIOWrapper(stream, encoding, newline="")
        except UnicodeError as error:
            raise InputError(
                f"{name} is not {encoding} text. Pass {opt.encoding} with the file's encoding, "
                "such as cp1252 (Windows) or utf-16."
            ) from error


def _refuse_other_formats(start: bytes, name: str) -> None:
    for signature, (what, suffix) in _SIGNATURES.items():
        if re.match(signature, start, re.DOTALL):
            remedy = (
                f"Read it from a file named *{suffix}" if suffix else "Save it as CSV or Parquet"
            )
            raise InputError(f"{name} is {what}, not delimited text or JSON Lines. {remedy}.")
