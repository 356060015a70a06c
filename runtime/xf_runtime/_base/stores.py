"""Paths in object stores, through Arrow's file systems, which find the usual credentials."""

import errno
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow as pa

from xf_runtime._base.errors import InputError, quoted

STORES = ("s3", "gs", "abfs", "abfss")
_WILDCARDS = frozenset("*?[")


@lru_cache(maxsize=16)
def _file_system(root: str, process: int, settings: tuple[tuple[str, str], ...]) -> tuple[Any, str]:
    """One for each process and environment: it holds connections, and has read its settings."""
    from pyarrow import fs

    try:
        system, path = fs.FileSystem.from_uri(root)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{root} cannot be reached: {error}") from error
    return system, path.rstrip("/")


class StorePath(type(Path())):  # type: ignore[misc]
    """As a path, s3://bucket/key has the parts "s3:", "bucket" and "key".

    It answers the few questions that we ask of any path. The operating system is never given it.
    """

    def __str__(self) -> str:
        return str(super().__str__()).replace("\\", "/").replace(":/", "://", 1)

    def __fspath__(self) -> str:
        raise InputError(f"{self} is in an object store, and this must be a local path.")

    @contextmanager
    def reaching(self, action: str = "read") -> Iterator[tuple[Any, str]]:
        """Its file system, and its name there."""
        scheme, bucket, *key = self.parts
        settings = tuple(
            item for item in os.environ.items() if item[0].startswith(("AWS_", "AZURE_", "GOOGLE_"))
        )
        system, root = _file_system(f"{scheme}//{bucket}", os.getpid(), settings)
        try:
            yield system, "/".join([root, *key])
        except FileNotFoundError:
            raise FileNotFoundError(errno.ENOENT, "No such object", str(self)) from None
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"{self} cannot be {action}: {error}") from error

    def status(self) -> Any:
        with self.reaching() as (system, name):
            return system.get_file_info(name)

    def exists(self) -> bool:
        return len(self.parts) > 1 and self.status().type.name != "NotFound"

    def is_file(self) -> bool:
        return len(self.parts) > 2 and bool(self.status().is_file)

    def is_dir(self) -> bool:
        return len(self.parts) > 1 and self.status().type.name == "Directory"

    def resolve(self) -> "StorePath":
        return self

    def listing(self, *, recursive: bool) -> dict["StorePath", bool]:
        """What is under it, and whether each is a file."""
        from pyarrow import fs

        if len(self.parts) < 2 or self.is_file():
            return {}
        with self.reaching() as (system, name):
            entries = system.get_file_info(fs.FileSelector(name, True, recursive))
        for entry in entries:
            if "//" in entry.path:
                raise InputError(
                    f"{self} holds {quoted(entry.path)}, whose // cannot be read. Rename it."
                )
        return {self / entry.path[len(name) + 1 :]: entry.is_file for entry in entries}

    def iterdir(self) -> Iterator["StorePath"]:
        return iter(self.listing(recursive=False))

    def glob(self, pattern: str) -> Iterator["StorePath"]:
        parts = PurePosixPath(pattern).parts
        fixed = len(list(takewhile(_WILDCARDS.isdisjoint, parts[:-1])))
        folder, rest = self.joinpath(*parts[:fixed]), parts[fixed:]
        found = folder.listing(recursive=len(rest) > 1 or rest == ("**",))
        return (path for path in found if _matches(path.parts[len(folder.parts) :], rest))

    def unlink(self) -> None:
        with self.reaching("removed") as (system, name):
            system.delete_file(name)

    def upload(self, local: Path) -> None:
        """S3 and Google show an object only once its last part is in. Azure shows it at once."""
        # Arrow publishes even a stream that is dropped, so Ctrl-C must not reach this thread.
        with ThreadPoolExecutor(1) as pool:
            pool.submit(self._upload, local).result()

    def _upload(self, local: Path) -> None:
        with self.reaching("written") as (system, name), pa.memory_map(str(local)) as file:
            draft = f"{name.removesuffix(self.name)}.{local.parent.name}.partial"
            is_drafted, content = self.parts[0].startswith("abfs"), file.read_buffer()
            with system.open_output_stream(draft if is_drafted else name, compression=None) as out:
                out.write(content)
            if is_drafted:
                system.move(draft, name)


def _matches(names: Sequence[str], patterns: Sequence[str]) -> bool:
    if not patterns:
        return not names
    if patterns[0] == "**":
        return any(_matches(names[i:], patterns[1:]) for i in range(len(names) + 1))
    return bool(names) and fnmatchcase(names[0], patterns[0]) and _matches(names[1:], patterns[1:])
