"""TensorRT or TensorRT-RTX, whichever is installed, with the one logger that it allows."""

import importlib
import importlib.util
import logging
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

from xf_runtime._base import BackendError, gpu_failure

logger = logging.getLogger(__name__)

EXTRAS = {"tensorrt": "trt", "tensorrt_rtx": "trt-rtx"}


@dataclass(frozen=True)
class Library:
    name: str
    module: Any
    logger: Any
    errors: list[str]

    @property
    def version(self) -> str:
        return str(self.module.__version__)

    def start(self, kind: str) -> Any:
        """Return a new Builder or Runtime, whichever `kind` names."""
        instance = None
        with suppress(TypeError):  # which the binding raises if the driver is too old
            instance = getattr(self.module, kind)(self.logger)
        return self.check(instance, "start (xf-inspect --doctor says if it suits the driver)")

    def check(self, result: Any, action: str) -> Any:
        """Return the result of a TensorRT call, or raise if it is None or False, a failure.

        The first error that TensorRT logged is given as the cause.
        """
        if result is None or result is False:
            cause = self.errors[0] if self.errors else "it logged no reason"
            self.errors.clear()
            raise gpu_failure(f"{self.name} could not {action}: {cause}")
        self.errors.clear()
        return result


def installed_library() -> Library:
    for name in EXTRAS:
        if importlib.util.find_spec(name) is not None:
            return load_library(name)
    raise BackendError(
        'TensorRT is not installed. Install excelformer with the extra "[trt]", or "[trt-rtx]" '
        "for TensorRT-RTX."
    )


@cache
def load_library(name: str) -> Library:
    try:
        module = importlib.import_module(name)
    except (ImportError, OSError) as error:
        raise BackendError(
            f'{name} cannot be imported ({error}). Install excelformer with "[{EXTRAS[name]}]".'
        ) from error
    errors: list[str] = []

    def log(_: object, severity: Any, message: str) -> None:
        if int(severity) <= int(module.ILogger.ERROR):
            errors.append(message)
        logger.debug("%s: %s", name, message)

    return Library(name, module, type("Logger", (module.ILogger,), {"log": log})(), errors)
