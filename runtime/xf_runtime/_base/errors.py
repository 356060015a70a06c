"""The errors that users can cause and mend."""

import importlib.util
import re
from collections.abc import Collection

from xf_runtime._base.wording import worded


class ExcelFormerError(Exception):
    """The root of every error that these packages raise on purpose."""

    def __str__(self) -> str:
        return worded(super().__str__())


class InputError(ExcelFormerError, ValueError):
    """A table, a path or an option cannot be used as given."""


class ModelError(ExcelFormerError):
    """A model is missing, damaged, too new, or does not give its stored predictions."""


class BackendError(ExcelFormerError):
    """A device or library that was asked for is absent or has failed."""


class NoDeviceError(BackendError):
    """The GPU that an engine needs is not on this machine."""


class GpuMemoryError(BackendError):
    """The GPU has too little free memory."""


class DataQualityError(ExcelFormerError):
    """The scored rows, or a model, failed a gate that the user set."""


def gpu_failure(message: str) -> BackendError:
    """Return the error for what a GPU's library reported. Each tells of no memory only in words."""
    if not re.search(r"out.?of.?memory|failed to allocate|ALLOC_FAILED", message, re.IGNORECASE):
        return BackendError(message)
    return GpuMemoryError(
        "The GPU is out of memory. Stop what else uses it (nvidia-smi lists that), choose another "
        f"with --device-index, or build the engine with a smaller --max-batch. {message}"
    )


def require_extra(extra: str, *modules: str, purpose: str) -> None:
    """Name the extra to install if one of its modules is absent, without importing any."""
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise BackendError(
                f"{purpose} needs {module}, which is not installed. "
                f'Install excelformer with the extra "[{extra}]".'
            )


def require_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(str, choices))}; got {value!r}.")


def quoted(text: object, limit: int = 80) -> str:
    """A user's text for a message: cut short, with control characters made visible."""
    whole = str(text)
    return f'"{printable(whole[:limit])}{"..." if len(whole) > limit else ""}"'


def printable(text: str) -> str:
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
