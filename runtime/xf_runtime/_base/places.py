"""What a user's text names: a local path, a path in an object store, or a database."""

import os
import re
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

from xf_runtime._base.buckets import SCHEMES
from xf_runtime._base.errors import InputError
from xf_runtime._base.secrets import without_secrets
from xf_runtime._base.stores import StorePath

_URL = re.compile(r"([a-z][a-z0-9+.:-]*[a-z0-9]):(?:/+(.*)|$)", re.IGNORECASE | re.DOTALL)
_ACCOUNT_FIRST = re.compile(r"^(\w+\.(?:blob|dfs)\.[\w.]+)/([^/]+)")
DATABASES = {"sqlite": "sqlite", "postgresql": "postgresql", "postgres": "postgresql"}


@dataclass(frozen=True)
class Database:
    kind: str
    uri: str = field(repr=False)

    def __str__(self) -> str:
        return without_secrets(self.uri)

    @property
    def file(self) -> Path | None:
        return Path(self.uri.removeprefix("sqlite:///")) if self.kind == "sqlite" else None


Place = Path | Database


def place_of(given: "str | PathLike[str] | Database") -> Place:
    if isinstance(given, Database | StorePath):
        return given
    if not (url := _URL.match(given if isinstance(given, str) else Path(given).as_posix())):
        if re.search(r"(?:^|\s)password=", os.fspath(given)):
            raise InputError("Name a database by its URI, such as postgresql://user@host/name.")
        return Path(given)
    scheme, rest = url[1].lower(), url[2] or ""
    shown = without_secrets(f"{scheme}://{rest}")
    if scheme in DATABASES and isinstance(given, str):
        return Database(DATABASES[scheme], scheme + given[len(scheme) :])
    if scheme not in SCHEMES:
        raise InputError(
            f"{shown} is a URL of a kind that cannot be used. Files may be local, or at s3://, "
            "gs:// or abfs://; a database may be at postgresql:// or sqlite:///."
        )
    if not rest or re.search(r"^[^/]*:|\?\w+=", rest):
        raise InputError(
            f"{shown} must be a bucket and a name, with no key or parameters. Give those in the "
            "store's usual variables, such as AWS_ACCESS_KEY_ID or AZURE_STORAGE_SAS_TOKEN."
        )
    if ".." in rest.split("/"):  # a client may resolve it, and so reach another bucket
        raise InputError(f"{shown} has .. in it, which a store does not follow. Write it out.")
    if SCHEMES[scheme] is SCHEMES["abfs"]:
        rest = _ACCOUNT_FIRST.sub(r"\2@\1", rest)
    return StorePath(f"{scheme}:/{rest}")


def path_of(given: str | PathLike[str]) -> Path:
    if isinstance(place := place_of(given), Database):
        raise InputError(f"{place} is a database, where a file or a folder is needed.")
    return place
