"""What we ask of an object store."""

from typing import BinaryIO, NamedTuple, Protocol

import pyarrow as pa


class Entry(NamedTuple):
    """The size and modification time of an object, or `FOLDER` for a folder."""

    size: int
    modified: int
    """The time in whole seconds, since some responses are no more precise."""


FOLDER = Entry(-1, 0)


class Bucket(Protocol):
    """One bucket or container. Keys have no leading or trailing slash, and "" is the bucket."""

    lists_folders: bool
    """Whether a listing that is not recursive is sure to show the folders."""

    def entry(self, key: str) -> Entry | None:
        """Return what is at a key, if anything."""

    def listing(self, key: str, *, recursive: bool) -> dict[str, Entry]:
        """Return the entries under a key, by their full keys. Each page takes one request."""

    def stream(self, key: str) -> pa.NativeFile:
        """Open an object for reading from start to end."""

    def open(self, key: str) -> pa.NativeFile:
        """Open an object for reading at any offset."""

    def upload(self, key: str, file: BinaryIO) -> None:
        """Replace an object with a file's content, whole or not at all, in bounded memory."""

    def delete(self, key: str) -> None: ...

    def for_deltalake(self, key: str) -> tuple[str, dict[str, str]]:
        """Return the URI and the storage options that lead deltalake to the same place."""

    def is_refusal(self, error: Exception) -> bool | None:
        """Return whether the store refused a request, as opposed to failing.

        None means that the error did not come from the store.
        """
