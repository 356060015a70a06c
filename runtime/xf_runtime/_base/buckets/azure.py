"""Azure's Blob Storage and Data Lake Storage, through obstore.

Arrow's client empties a blob before it writes, and takes a request to list each folder.
"""

import io
import os
import re
from datetime import timedelta
from functools import cached_property
from typing import Any, BinaryIO

import pyarrow as pa

from xf_runtime._base.buckets.bucket import FOLDER, Entry
from xf_runtime._base.errors import InputError
from xf_runtime._base.limits import Timeouts


class AzureContainer:
    """A container of blobs.

    Its name is `container`, `container@account` or `container@account.dfs.core.windows.net`.
    """

    lists_folders = True

    def __init__(self, name: str) -> None:
        self._container, _, host = name.partition("@")
        self._options = _options(name, host)
        self.identity = f"{self._container}@{self._options.get('account_name')}"

    @cached_property
    def _store(self) -> Any:
        from obstore.store import AzureStore

        options: Any = dict(self._options)
        return AzureStore(
            self._container,
            client_options={"allow_http": "allow_http" in options and options.pop("allow_http")},
            retry_config={"retry_timeout": timedelta(seconds=Timeouts.store)},
            **options,
        )

    def entry(self, key: str) -> Entry | None:
        try:
            found = _entry(self._store.head(key)) if key else None
        except FileNotFoundError:
            found = None
        if found and found.size:  # Hadoop marks a folder with an empty blob of its name
            return found
        try:
            is_folder = next(iter(self._store.list(key, chunk_size=1)), None) or not key
        except Exception as error:
            if "ContainerNotFound" in str(error):
                return None
            raise
        return FOLDER if is_folder else found

    def listing(self, key: str, *, recursive: bool) -> dict[str, Entry]:
        if recursive:
            return {blob["path"]: _entry(blob) for blob in self._store.list(key).collect()}
        found = self._store.list_with_delimiter(key)
        blobs = {blob["path"]: _entry(blob) for blob in found["objects"]}
        return blobs | dict.fromkeys(found["common_prefixes"], FOLDER)

    def stream(self, key: str) -> pa.NativeFile:
        return self.open(key)

    def open(self, key: str) -> pa.NativeFile:
        return pa.PythonFile(_Blob(self._store, key), "r")

    def upload(self, key: str, file: BinaryIO) -> None:
        self._store.put(key, file, max_concurrency=2)

    def delete(self, key: str) -> None:
        self._store.delete(key)

    def for_deltalake(self, key: str) -> tuple[str, dict[str, str]]:
        return f"az://{self._container}/{key}", self._options

    def is_refusal(self, error: Exception) -> bool | None:
        from obstore import exceptions

        if not isinstance(error, exceptions.BaseError):
            return None
        if not isinstance(error, exceptions.GenericError):
            return True
        return bool(re.search(r"status code: 40[0-5]|Access Key|SAS|empty path seg", str(error)))


def _entry(blob: Any) -> Entry:
    return Entry(blob["size"], int(blob["last_modified"].timestamp()))


def _options(name: str, host: str) -> dict[str, str]:
    """Return the client's options, from the address and from the Azure CLI's variables.

    The client itself reads the variables of a service principal or a workload identity.
    """
    text = os.getenv("AZURE_STORAGE_CONNECTION_STRING", "")
    stated = {
        k.strip().lower(): v for k, _, v in (p.strip().partition("=") for p in text.split(";"))
    }
    if stated.get("usedevelopmentstorage", "").lower() == "true":
        return {"use_emulator": "true", "allow_http": "true"}
    in_endpoint = re.match(
        r"\w+://(\w+)\.(?:blob|dfs)\.|\w+://[^/]+/(\w+)", stated.get("blobendpoint", "")
    )
    stated_account = stated.get("accountname") or (
        in_endpoint and (in_endpoint[2] or in_endpoint[1])
    )
    usual_account = os.getenv("AZURE_STORAGE_ACCOUNT_NAME") or os.getenv("AZURE_STORAGE_ACCOUNT")
    if not (account := host.partition(".")[0] or stated_account or usual_account):
        raise InputError(
            f"No storage account is named for the container {name}. Write it as "
            f"abfs://{name}@ACCOUNT.dfs.core.windows.net, or set AZURE_STORAGE_ACCOUNT."
        )
    if account != stated_account:  # the connection string is for another account
        stated = {}
    suffix = stated.get("endpointsuffix", "core.windows.net")
    blob_host = host.replace(".dfs.", ".blob.") if "." in host else f"{account}.blob.{suffix}"
    endpoint = stated.get("blobendpoint") or os.getenv("AZURE_STORAGE_ENDPOINT")
    key = stated.get("accountkey")
    token = stated.get("sharedaccesssignature")
    if not (key or token) and usual_account in (None, account):
        key = os.getenv("AZURE_STORAGE_KEY")
    options = {
        "account_name": account,
        "endpoint": (endpoint or f"https://{blob_host}").rstrip("/"),
        "account_key": key,
        "sas_key": token,
        "allow_http": "true" if endpoint and endpoint.startswith("http:") else None,
    }
    return {option: value for option, value in options.items() if value}


class _Blob(io.RawIOBase):
    """A blob as a file. Each read is one request."""

    def __init__(self, store: Any, key: str) -> None:
        self._store, self._key = store, key
        self._size = int(store.head(key)["size"])
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        start = self._position
        end = self._size if size < 0 else min(start + size, self._size)
        if end <= start:
            return b""
        self._position = end
        return bytes(self._store.get_range(self._key, start=start, end=end))
