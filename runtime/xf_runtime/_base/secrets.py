"""Keeping passwords, keys and tokens out of messages."""

import os
import re
from urllib.parse import unquote

_IN_USER = re.compile(r"(\w:/+[^:/\s]*):(.*)@", re.IGNORECASE)
_IN_PARAMETERS = re.compile(r"(?<=password=)(?:'[^']*'|[^&\s]*)", re.IGNORECASE)
_SECRET_VARIABLE = re.compile(
    r"(?:AWS|AZURE|GOOGLE|MLFLOW|DATABRICKS|PG).*(?:KEY|SECRET|TOKEN|PASS)"
)
_IN_ANY_TEXT = re.compile(
    r"(://[^:/\s]*:)[^\s/]*(?=@)|(\b(?:sig|signature|accountkey|upload_id)=)[^&;\s\"'<]+",
    re.IGNORECASE,
)


def without_secrets(url: str) -> str:
    """Return a URL without its password and its parameters."""
    return re.sub(r"\?\w+=.*", "", _IN_USER.sub(r"\1@", _IN_PARAMETERS.sub("", url)))


def redacted(error: BaseException, url: str = "") -> str:
    """Return a library's error as one line, with *** for each secret that it quotes.

    Args:
        url: the address that the library was given. It may quote any piece of that.
    """
    found = _IN_PARAMETERS.findall(url)
    found += [password for _, password in _IN_USER.findall(_IN_PARAMETERS.sub("", url))]
    secrets = {form for secret in found for form in (secret, unquote(secret))}
    secrets |= {part for secret in secrets for part in re.split("[@/:?]", secret) if len(part) > 2}
    secrets |= {
        value
        for name, value in os.environ.items()
        if _SECRET_VARIABLE.match(name) and not name.endswith("FILE") and len(value) > 3
    }
    message = str(error).partition("\n\nDebug source:")[0]  # after which Rust repeats it all
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        message = message.replace(secret, "***")
    return " ".join(_IN_ANY_TEXT.sub(r"\1\2***", message).split())
