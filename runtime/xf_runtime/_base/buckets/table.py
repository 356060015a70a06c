"""Which client serves each scheme."""

import os
from collections.abc import Callable
from functools import lru_cache

from xf_runtime._base.buckets.arrow import GoogleBucket, S3Bucket
from xf_runtime._base.buckets.azure import AzureContainer
from xf_runtime._base.buckets.bucket import Bucket

SCHEMES: dict[str, Callable[[str], Bucket]] = {
    **dict.fromkeys(("s3", "s3a"), S3Bucket),
    **dict.fromkeys(("gs", "gcs"), GoogleBucket),
    **dict.fromkeys(("abfs", "abfss", "az", "wasb", "wasbs"), AzureContainer),
}
_SETTINGS = ("AWS_", "AZURE_", "GOOGLE_", "STORAGE_EMULATOR_")


def open_bucket(scheme: str, name: str) -> Bucket:
    """Return a client, which is shared for as long as the process and its settings are the same."""
    settings = tuple(item for item in os.environ.items() if item[0].startswith(_SETTINGS))
    return _open_bucket(scheme, name, os.getpid(), settings)


@lru_cache(maxsize=16)
def _open_bucket(scheme: str, name: str, *cache_keys: object) -> Bucket:
    return SCHEMES[scheme](name)


def bucket_identity(scheme: str, name: str) -> str:
    """Return a name shared by every spelling of one bucket's address, without any request."""
    usual = next(other for other, client in SCHEMES.items() if client is SCHEMES[scheme])
    return f"{usual}:{AzureContainer(name).identity if usual == 'abfs' else name}"
