"""Paths in object stores."""

import errno
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from fnmatch import fnmatchcase
from functools import partial
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import BinaryIO

import pyarrow as pa

from xf_runtime._base.buckets import FOLDER, Bucket, Entry, bucket_identity, open_bucket
from xf_runtime._base.errors import InputError, ServiceError, quoted
from xf_runtime._base.secrets import redacted

_WILDCARDS = frozenset("*?[")
_MOST_LISTED_APART = 3  # of the folders that a glob matches. More take one listing of their parent.
_LARGEST_FETCHED_WHOLE = 2**23

_Folders = dict[tuple[str, ...], dict[str, Entry]]
"""A map from each folder's path parts to the entries directly in that folder, by name."""

_remembered: ContextVar[_Folders] = ContextVar("remembered")


@contextmanager
def remembering_listings() -> Iterator[None]:
    """Within the block, one recursive listing answers all later questions about what it covers."""
    token = _remembered.set(_remembered.get({}))
    try:
        yield
    finally:
        _remembered.reset(token)


class StorePath(type(Path())):  # type: ignore[misc]
    """A path such as s3://bucket/key, whose parts are "s3:", "bucket" and "key".

    It answers the few questions that we ask of any path. The operating system is never given it.
    """

    listed: Entry | None = None
    """The object's entry in the listing that found it."""

    def __str__(self) -> str:
        return str(super().__str__()).replace("\\", "/").replace(":/", "://", 1)

    def __fspath__(self) -> str:
        raise InputError(f"{self} is in an object store, and this must be a local path.")

    @property
    def key(self) -> str:
        return "/".join(self.parts[2:])

    @property
    def identity(self) -> PurePosixPath:
        """A path that is equal for all the spellings of this one, such as s3:// and s3a://."""
        return PurePosixPath(bucket_identity(self.parts[0][:-1], self.parts[1]), self.key)

    @contextmanager
    def reaching(self, action: str = "read") -> Iterator[Bucket]:
        """Yield this path's bucket, and turn the client's errors into ours."""
        bucket = open_bucket(self.parts[0].removesuffix(":"), self.parts[1])
        try:
            yield bucket
        except FileNotFoundError:
            raise FileNotFoundError(errno.ENOENT, "No such object", str(self)) from None
        except Exception as error:
            if (is_refusal := bucket.is_refusal(error)) is None:
                raise
            kind = InputError if is_refusal else ServiceError
            raise kind(f"{self} cannot be {action}: {redacted(error)}") from None

    def entry(self) -> Entry | None:
        """Return the entry at this path, from a remembered listing or else from the store."""
        if len(self.parts) < 2:  # above the bucket
            return None
        if (siblings := _recall(self.parts[:-1])) is not None:
            return siblings.get(self.name)
        if _recall(self.parts):
            return FOLDER
        with self.reaching() as bucket:
            return bucket.entry(self.key)

    def exists(self) -> bool:
        return (self.listed or self.entry()) is not None

    def is_file(self) -> bool:
        return bool(self.key) and (self.listed or self.entry()) not in (None, FOLDER)

    def is_dir(self) -> bool:
        return (self.listed or self.entry()) == FOLDER

    def resolve(self) -> "StorePath":
        return self

    def iterdir(self) -> Iterator["StorePath"]:
        with remembering_listings():
            self._list_tree()
            return iter(self._children())

    def glob(self, pattern: str) -> Iterator["StorePath"]:
        parts = PurePosixPath(pattern).parts
        n_fixed = len(list(takewhile(_WILDCARDS.isdisjoint, parts[:-1])))
        with remembering_listings():
            return iter(list(self.joinpath(*parts[:n_fixed])._matches(parts[n_fixed:])))

    def files_in(self, pattern: str) -> list["StorePath"]:
        """Return the matching objects directly in this folder, without listing any subfolder."""
        return [p for p in self._children() if p.listed != FOLDER and fnmatchcase(p.name, pattern)]

    def open_for_arrow(self) -> pa.NativeFile:
        """Open the object. A small one is fetched at once, which takes the fewest requests."""
        if (entry := self.listed or self.entry()) and entry.size <= _LARGEST_FETCHED_WHOLE:
            return pa.BufferReader(self.read())
        with self.reaching() as bucket:
            return bucket.open(self.key)

    def stream(self) -> pa.NativeFile:
        with self.reaching() as bucket:
            return bucket.stream(self.key)

    def read(self, limit: int = -1) -> bytes:
        """Return the object's first bytes, or all of them."""
        with self.reaching(), self.stream() as stream:
            if limit >= 0:
                return bytes(stream.read(limit))
            return b"".join(iter(partial(stream.read, _LARGEST_FETCHED_WHOLE), b""))

    def upload(self, file: BinaryIO) -> None:
        with self.reaching("written") as bucket:
            bucket.upload(self.key, file)

    def unlink(self) -> None:
        with self.reaching("removed") as bucket:
            bucket.delete(self.key)

    def _matches(self, patterns: Sequence[str]) -> Iterator["StorePath"]:
        first, *rest = patterns
        with self.reaching() as bucket:
            if first == "**" or not bucket.lists_folders:
                self._list_tree()
        if first == "**":
            yield from self._matches(rest) if rest else [self]
            for child in self._children():
                if child.listed == FOLDER:
                    yield from child._matches(patterns)
                elif not rest:
                    yield child
            return
        found = [child for child in self._children() if fnmatchcase(child.name, first)]
        folders = [child for child in found if child.listed == FOLDER]
        for folder in [self] if len(folders) > _MOST_LISTED_APART else folders:
            folder._list_tree()
        if rest:
            for folder in folders:
                yield from folder._matches(rest)
        else:
            yield from found

    def _children(self) -> list["StorePath"]:
        if (entries := _recall(self.parts)) is None:
            entries = {name: e for name, e in self._listing(recursive=False).items() if name}
        children = [self / name for name in entries]
        for child, entry in zip(children, entries.values(), strict=True):
            child.listed = entry
        return children

    def _list_tree(self) -> None:
        """Remember all that is under this folder. Folders are inferred from the objects' keys."""
        if _recall(self.parts) is not None:
            return
        tree: _Folders = {self.parts: {}}
        for name, entry in self._listing(recursive=True).items():
            if entry != FOLDER:
                names = name.split("/")
                if "" in names:
                    raise InputError(
                        f"{self} holds {quoted(name)}, whose // cannot be read. Rename it."
                    )
                for depth, part in enumerate(names[:-1]):
                    tree.setdefault((*self.parts, *names[:depth]), {})[part] = FOLDER
                tree.setdefault((*self.parts, *names[:-1]), {}).setdefault(names[-1], entry)
        _remembered.get().update(tree)

    def _listing(self, *, recursive: bool) -> dict[str, Entry]:
        if len(self.parts) < 2:
            return {}
        with self.reaching() as bucket:
            found = bucket.listing(self.key, recursive=recursive)
        prefix = f"{self.key}/" if self.key else ""
        return {k.removeprefix(prefix): entry for k, entry in found.items() if k.startswith(prefix)}


def _recall(folder: tuple[str, ...]) -> dict[str, Entry] | None:
    """Return what is in a folder, if a remembered listing covers it."""
    known = _remembered.get({})
    if any(folder[:depth] in known for depth in range(2, len(folder) + 1)):
        return known.get(folder, {})
    return None
