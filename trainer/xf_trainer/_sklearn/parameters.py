"""Translating between the estimators' parameters and the settings of `xf-train`."""

import numbers
import warnings
from os import PathLike
from typing import Any

from sklearn.utils import check_random_state

from xf_runtime._base import InputError, Option, as_keyword, opt, path_of
from xf_trainer._settings import COLUMN_LISTS, SINGLE_COLUMNS, Settings, read_config, read_quantiles
from xf_trainer._sklearn.frames import Frame

_PARAMETERS = {
    opt.valid: "`X_val`",
    opt.weight: "`sample_weight`",
    opt.seed: "`random_state`",
    opt.task("regression"): "ExcelFormerRegressor",
    opt.task("multiclass"): "ExcelFormerClassifier",
}


def as_parameter(option: Option) -> str:
    """Return the name that a message should use for an option, to a user of the estimators."""
    return _PARAMETERS.get(option) or as_keyword(option)


def to_settings(
    values: dict[str, Any],
    defaults: dict[str, Any],
    fixed: dict[str, str],
    frame: Frame,
    data: Any,
    targets: list[str],
) -> Settings:
    """Return the settings of a fit. `config` fills in each parameter that is at its default.

    Args:
        values: the estimator's parameters. The dict is changed in place.
        defaults: the default of each parameter.
        fixed: the settings that are not parameters, such as the task.
        frame: the columns of `data`.
        data: the X of `fit`, on which a callable choice of columns is called.
        targets: the names of the columns of y.
    """
    config = values.pop("config") or {}
    config = read_config(path_of(config)) if isinstance(config, str | PathLike) else dict(config)
    del values["verbose"], values["resume"]
    del values["date_format"], values["decimal"], values["time_zone"]  # options of reading
    values["seed"] = values.pop("random_state")
    defaults = defaults | {"seed": defaults["random_state"]}
    if not isinstance(values["seed"], numbers.Integral):
        values["seed"] = config.get("seed", check_random_state(values["seed"]).randint(2**31))
    for name in COLUMN_LISTS:
        if values[name] is not None:
            values[name] = frame.named(values[name], data)
    for name in values.keys() & SINGLE_COLUMNS:
        if values[name] is not None:
            names = frame.named(values[name], data)
            if len(names) != 1:
                raise InputError(f"{name} takes one column; got {len(names)}.")
            values[name] = names[0]
    if values["quantiles"] is not None:
        values["quantiles"] = read_quantiles(values["quantiles"])
    if isinstance(values["missing"], str | numbers.Real):
        values["missing"] = [values["missing"]]
    given = {name: v for name, v in values.items() if v is not None and v != defaults[name]}
    given |= fixed
    for name in sorted(config.keys() & given.keys()):
        if config[name] != given[name]:
            overruled = f"{name}={config[name]!r} in config gives way to {given[name]!r}."
            warnings.warn(overruled, stacklevel=4)
    return Settings.of(config | given, targets)
