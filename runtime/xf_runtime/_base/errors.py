"""The errors that users can cause and mend."""

import errno
import importlib.util
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager

from xf_runtime._base.wording import (
    Option,
    Wording,
    as_keyword,
    current_wording,
    message_parts,
    opt,
    worded,
)

_NO_MEMORY = (
    "can't allocate memory|[Cc]annot allocate memory|bad_alloc|Failed to allocate memory"
    "|can't start new thread|Failed to launch worker thread|failed to map segment"
)


class ExcelFormerError(Exception):
    """The root of every error that these packages raise on purpose.

    Args:
        template: the message, in which options are spelled as the caller would write them.

    Example:
        >>> from xf_runtime import ExcelFormerError, Predictor
        >>> try:
        ...     Predictor.load("no-such-model")
        ... except ExcelFormerError as error:
        ...     print(error.exit_status)
        2
    """

    exit_status = 2

    def __init__(self, template: str) -> None:
        super().__init__(worded(template, as_keyword))
        self.template = template
        self.wording: Wording | None = None

    @property
    def options(self) -> list[Option]:
        """The options that the message names, such as those that would fix the error."""
        return [part for part in message_parts(self.template) if isinstance(part, Option)]

    def __str__(self) -> str:
        return worded(self.template, self.wording)


class InputError(ExcelFormerError, ValueError):
    """A table, a path or an option cannot be used as given.

    Example:
        >>> from xf_runtime import InputError, Predictor
        >>> try:
        ...     Predictor.load("model", on_bad_value="skip")
        ... except InputError as error:
        ...     print(error)
        on_bad_value must be one of error, missing; got 'skip'.
    """


class ModelError(ExcelFormerError):
    """A model is missing, damaged, too new, or does not give its stored predictions.

    Example:
        >>> from xf_runtime import ModelError, Predictor
        >>> try:
        ...     Predictor.load("no-such-model")
        ... except ModelError as error:
        ...     print(error)
        no-such-model...
    """


class BackendError(ExcelFormerError):
    """A device or library that was asked for is absent or has failed.

    Example:
        >>> from xf_runtime import BackendError, Predictor
        >>> try:
        ...     Predictor.load("model", backend="tensorrt")
        ... except BackendError as error:
        ...     print(error)
        model has no tensorrt engine. ...
    """


class NoDeviceError(BackendError):
    """The GPU that an engine needs is not on this machine."""


class GpuMemoryError(BackendError):
    """The GPU has too little free memory."""

    exit_status = 1


class ServiceError(ExcelFormerError):
    """A store, a database or a server has failed, or stayed busy. The run may succeed later.

    Example:
        >>> from xf_runtime import Predictor, ServiceError
        >>> try:
        ...     Predictor.load("model").classes  # the path may be in a store, such as s3://
        ... except ServiceError as error:
        ...     print("Try again later:", error)
        ['no', 'yes']
    """

    exit_status = 1


class DataQualityError(ExcelFormerError):
    """The scored rows, or a model, failed a gate that the user set."""

    exit_status = 3


@contextmanager
def speaking(wording: Wording) -> Iterator[None]:
    """Spell options with `wording` in the block's warnings, and in any error that leaves it."""
    token = current_wording.set(wording)
    try:
        yield
    except ExcelFormerError as error:
        error.wording = wording
        raise
    finally:
        current_wording.reset(token)


def is_out_of_memory(error: BaseException | None) -> bool:
    """Return whether an error, or its cause, is the host's lack of memory.

    torch, onnxruntime and Python's threads each raise their own type, so the message is searched.
    """
    if error is None or isinstance(error, GpuMemoryError):
        return False
    if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
        return True
    is_in_message = not isinstance(error, ExcelFormerError) and re.search(_NO_MEMORY, str(error))
    return bool(is_in_message) or is_out_of_memory(error.__cause__)


def gpu_failure(message: str) -> BackendError:
    """Return the error for a GPU library's message, whose text alone shows a lack of memory."""
    if not re.search(r"out.?of.?memory|failed to allocate|ALLOC_FAILED", message, re.IGNORECASE):
        return BackendError(message)
    return GpuMemoryError(
        "The GPU is out of memory. Stop what else uses it (nvidia-smi lists that), choose another "
        f"with {opt.device_index}, or build the engine with a smaller {opt.max_batch}. {message}"
    )


def require_extra(extra: str, *modules: str, purpose: str) -> None:
    """Raise an error that names the extra if one of `modules` is absent. None is imported."""
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise BackendError(
                f"{purpose} needs {module}, which is not installed. "
                f'Install excelformer with the extra "[{extra}]".'
            )


def require_version(package: str, lowest: str, *, fault: str) -> None:
    """Refuse a version that gives wrong results. It may have been installed without our extra."""
    from importlib import metadata

    installed = metadata.version(package)
    found, needed = ([*map(int, re.findall(r"\d+", text))] for text in (installed, lowest))
    if found < needed:
        raise BackendError(f"{package} {installed} {fault}. Install {package} {lowest} or later.")


def require_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(str, choices))}; got {value!r}.")


def quoted(text: object, limit: int = 80) -> str:
    """Return a user's text in quotes, cut short and with control characters made visible."""
    whole = str(text)
    return f'"{printable(whole[:limit])}{"..." if len(whole) > limit else ""}"'


def listed(
    items: Sequence[str], most: int, shown: Callable[[str], str] = quoted, separator: str = ", "
) -> str:
    """Return the first `most` items for a message, and the number of the others."""
    n_more = len(items) - most
    first = separator.join(map(shown, items[:most]))
    return f"{first} and {n_more:,} more" if n_more > 0 else first


def printable(text: str) -> str:
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def too_new(where: object, what: str) -> ModelError:
    return ModelError(f"{where} is newer than this release: it has {what}. Upgrade excelformer.")


def damaged(where: object, why: str, remedy: str = "Restore it from a good copy.") -> ModelError:
    return ModelError(f"{where} is damaged: {why}. {remedy}")
