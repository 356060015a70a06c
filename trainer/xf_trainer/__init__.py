"""Fit ExcelFormer to a raw table."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from xf_trainer._sklearn import ExcelFormerClassifier, ExcelFormerRegressor

__all__ = ["ExcelFormerClassifier", "ExcelFormerRegressor"]


def __getattr__(name: str) -> Any:
    """Import an estimator on first use, so that `xf-train --help` need not wait for torch."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from xf_runtime._base import require_extra
    from xf_trainer._settings import TRAINING_MODULES

    require_extra("train", *TRAINING_MODULES, purpose=name)
    from xf_trainer import _sklearn

    return getattr(_sklearn, name)


def __dir__() -> list[str]:
    return __all__
