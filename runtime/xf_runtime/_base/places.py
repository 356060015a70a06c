"""What a user's text names: a local path, a path in an object store, or a database."""

import os
import re
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from urllib.parse import unquote

from xf_runtime._base.errors import InputError
from xf_runtime._base.stores import STORES, StorePath

_URL = re.compile(r"([a-z][a-z0-9+.:-]*[a-z0-9]):(?:/+(.*)|$)", re.IGNORECASE | re.DOTALL)
_IN_USER = re.compile(r"(\w:/+[^:/\s]*):(.*)@", re.IGNORECASE)
_IN_PARAMETERS = re.compile(r"(?<=password=)(?:'[^']*'|[^&\s]*)", re.IGNORECASE)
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

    def redacted(self, message: str) -> str:
        """A driver may quote the URI, or a piece of it that it could not parse."""
        found = _IN_PARAMETERS.findall(self.uri)
        found += [own for _, own in _IN_USER.findall(_IN_PARAMETERS.sub("", self.uri))]
        secrets = {form for secret in found for form in (secret, unquote(secret))}
        pieces = {
            piece for secret in secrets for piece in re.split("[@/:?]", secret) if len(piece) > 2
        }
        for secret in sorted(filter(None, secrets | pieces), key=len, reverse=True):
            message = message.replace(secret, "***")
        return message


Place = Path | Database


def without_secrets(url: str) -> str:
    """A password may be in the user's part or among the parameters."""
    return re.sub(r"\?\w+=.*", "", _IN_USER.sub(r"\1@", _IN_PARAMETERS.sub("", url)))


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
    if scheme not in STORES:
        raise InputError(
            f"{shown} is a URL of a kind that cannot be used. Files may be local, or at s3://, "
            "gs:// or abfs://; a database may be at postgresql:// or sqlite:///."
        )
    if not rest or re.search(r"^[^/]*:|\?\w+=", rest):
        raise InputError(
            f"{shown} must be a bucket and a name, with no key or parameters. Give those in the "
            "store's usual variables, such as AWS_ACCESS_KEY_ID and AWS_ENDPOINT_URL."
        )
    return StorePath(f"{scheme}:/{rest}")


def path_of(given: str | PathLike[str]) -> Path:
    if isinstance(place := place_of(given), Database):
        raise InputError(f"{place} is a database, where a file or a folder is needed.")
    return place
