"""S3 and Google Cloud Storage, through Arrow, whose clients find all the usual credentials."""

import ctypes
import os
import re
import shutil
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from functools import cached_property
from typing import Any, BinaryIO

import pyarrow as pa

from xf_runtime._base.buckets.bucket import FOLDER, Entry
from xf_runtime._base.limits import Timeouts

_PART_BYTES = 10 * 2**20  # the size of the parts that Arrow sends to S3
_S3_ATTEMPTS = 7  # between which the client waits half a minute in all, on average


class _ArrowBucket:
    _FAILURE: str
    _REFUSAL: str
    """Patterns of the client's messages, which alone tell its errors apart."""

    def __init__(self, name: str) -> None:
        self._name = name

    @cached_property
    def _system(self) -> Any:
        raise NotImplementedError

    def _path(self, key: str) -> str:
        return f"{self._name}/{key}".removesuffix("/")

    def entry(self, key: str) -> Entry | None:
        info = self._system.get_file_info(self._path(key))
        return None if info.type.name == "NotFound" else _entry(info)

    def listing(self, key: str, *, recursive: bool) -> dict[str, Entry]:
        from pyarrow import fs

        selector = fs.FileSelector(self._path(key), allow_not_found=True, recursive=recursive)
        found = self._system.get_file_info(selector)
        return {info.path[len(self._name) + 1 :].removesuffix("/"): _entry(info) for info in found}

    def stream(self, key: str) -> pa.NativeFile:
        return self._system.open_input_stream(self._path(key), compression=None)

    def open(self, key: str) -> pa.NativeFile:
        return self._system.open_input_file(self._path(key))

    def upload(self, key: str, file: BinaryIO) -> None:
        # Arrow publishes whatever a stream holds when it is closed or dropped. So the stream lives
        # on a thread that Ctrl-C cannot interrupt.
        stop = threading.Event()
        with ThreadPoolExecutor(1) as pool:
            try:
                pool.submit(self._send, key, file, stop).result()
            finally:
                stop.set()

    def _send(self, key: str, file: BinaryIO, stop: threading.Event) -> None:
        stream = self._system.open_output_stream(self._path(key), compression=None)
        try:
            while part := file.read(_PART_BYTES):
                if stop.is_set():
                    raise InterruptedError
                stream.write(part)
                stream.flush()  # or all the parts would wait in memory
        except BaseException:
            # Arrow has no call that abandons an upload. A leaked stream is never closed.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(stream))
            raise
        stream.close()

    def delete(self, key: str) -> None:
        self._system.delete_file(self._path(key))

    def is_refusal(self, error: Exception) -> bool | None:
        if re.search(self._REFUSAL, str(error)):
            return True
        return False if re.search(self._FAILURE, str(error)) else None


def _entry(info: Any) -> Entry:
    return Entry(info.size, (info.mtime_ns or 0) // 10**9) if info.is_file else FOLDER


class S3Bucket(_ArrowBucket):
    lists_folders = True
    _FAILURE = "AWS Error|When resolving region"
    _REFUSAL = (
        r"AWS Error (?:ACCESS_DENIED|INVALID_|SIGNATURE_|NO_SUCH_|RESOURCE_NOT_FOUND|MISSING_)"
        r"|HTTP status (?:30\d|40[0-5])|Bucket '.*' not found"
    )

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._endpoint = os.getenv("AWS_ENDPOINT_URL_S3") or os.getenv("AWS_ENDPOINT_URL") or None

    @cached_property
    def _system(self) -> Any:
        from pyarrow import fs

        n_attempts = int(os.getenv("AWS_MAX_ATTEMPTS") or _S3_ATTEMPTS)
        return fs.S3FileSystem(
            region=None if self._endpoint else fs.resolve_s3_region(self._name),
            endpoint_override=self._endpoint,
            retry_strategy=fs.AwsStandardS3RetryStrategy(n_attempts),
            background_writes=False,  # or older versions keep every part in memory
            allow_delayed_open=True,  # a small object then takes one request
            request_timeout=Timeouts.store,
        )

    def for_deltalake(self, key: str) -> tuple[str, dict[str, str]]:
        options = {"AWS_REGION": self._system.region or "us-east-1"}
        if self._endpoint:
            options |= {"AWS_ENDPOINT_URL": self._endpoint, "AWS_ALLOW_HTTP": "true"}
        return f"s3://{self._path(key)}", options


class GoogleBucket(_ArrowBucket):
    lists_folders = False
    _FAILURE = "google::cloud::Status"
    _REFUSAL = r"Status\((?:PERMISSION_DENIED|UNAUTHENTICATED|NOT_FOUND|INVALID_ARGUMENT)"

    def __init__(self, name: str) -> None:
        super().__init__(name)
        host = os.getenv("STORAGE_EMULATOR_HOST", "").rstrip("/")
        self._emulator = host if not host or "://" in host else f"http://{host}"

    @cached_property
    def _system(self) -> Any:
        from pyarrow import fs

        scheme, _, host = self._emulator.partition("://")
        emulator = {"scheme": scheme, "endpoint_override": host, "anonymous": True} if host else {}
        time_limit = timedelta(seconds=Timeouts.store)
        return fs.GcsFileSystem(retry_time_limit=time_limit, **emulator)

    def open(self, key: str) -> pa.NativeFile:
        """Download the object to a temporary file.

        Arrow's own file starts a download with the GIL held, leaves it hanging while it fetches
        ranges, and reports any failure of it as a closed file.
        """
        with self.stream(key) as stream, tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(stream, copy, _PART_BYTES)
            copy.seek(0)
            return pa.PythonFile(os.fdopen(os.dup(copy.fileno()), "rb"), "r")

    def for_deltalake(self, key: str) -> tuple[str, dict[str, str]]:
        emulator = {
            "google_base_url": self._emulator,
            "google_skip_signature": "true",
            "allow_http": "true",
        }
        return f"gs://{self._path(key)}", emulator if self._emulator else {}
