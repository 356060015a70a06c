"""What the user asks of training. The command, its TOML file and the estimators all fill this."""

import difflib
import math
import numbers
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from xf_runtime._base import (
    MAX_FEATURES,
    MAX_TARGETS,
    InputError,
    Option,
    opt,
    quoted,
    read_bytes,
    require_choice,
)
from xf_runtime._format import Architecture
from xf_runtime._schema import ON_BAD_VALUE
from xf_runtime._tasks import PerTarget, cutoff_of
from xf_trainer._settings.aims import (
    BALANCED,
    METRICS,
    read_class_weights,
    read_quantiles,
    read_threshold,
)
from xf_trainer._settings.losses import LOSSES, loss_names

TRAINING_MODULES = ("torch", "sklearn", "onnx_ir", "matplotlib", "jinja2")
TASK_CHOICES = ("auto", "binary", "multiclass", "regression")
PRESETS = ("fast", "default", "best", "paper")
MIXES = ("hidden", "swap", "none")
SCALINGS = ("robust", "quantile")
TUNINGS = ("mix", "full")
DEVICES = ("auto", "cpu", "cuda")
COLUMN_LISTS = (
    "teacher_column",
    "drop",
    "categorical",
    "numeric",
    "text",
    "increasing",
    "decreasing",
    "trend",
)
SINGLE_COLUMNS = ("weight", "exposure", "offset", "rank_within", "split_time", "split_group")
KEPT_BY_UPDATES = ("threshold", "class_weight", "metric")
"""The settings that an update takes over, unless it is given others."""
PER_TARGET = {"loss": False, "threshold": True, "positive": True}
"""The settings that take [TARGET=]VALUE, and whether each is for classes or for numbers."""
_FOR_ONE_TARGET = (
    *("quantiles", "exposure", "rank_within", "offset", "trend", "increasing", "decreasing"),
    *("class_weight", "teacher_column"),
)
_MOST_POOLS = 8


def _setting(default: Any, rule: Any) -> Any:
    """Return a field checked by `rule`: a tuple of choices, or (type, lowest, highest)."""
    return field(default=default, metadata={"rule": rule})


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """How one network is built and trained. A preset sets these from the table's shape."""

    d_model: int = _setting(32, (int, 8, 1024))
    n_heads: int = _setting(2, (int, 1, 128))
    n_leading: int = _setting(4, (int, 0, 10**9))
    n_layers: int = _setting(1, (int, 1, 12))
    head: str = _setting("pooled", ("pooled", "paper"))
    d_hidden: int = _setting(128, (int, 8, 4096))
    n_blocks: int = _setting(1, (int, 0, 12))
    scaling: str = _setting("robust", SCALINGS)
    lookup: float = _setting(0.25, (float, 0, 10))
    mask: bool = _setting(True, (False, True))
    order: str = _setting("information", ("information", "random"))
    attenuation: float = _setting(1e-4, (float, 1e-12, 1))
    attention_dropout: float = _setting(0.0, (float, 0, 0.9))
    residual_dropout: float = _setting(0.0, (float, 0, 0.9))
    feature_dropout: float = _setting(0.03, (float, 0, 0.9))
    mix: str = _setting("hidden", MIXES)
    mix_alpha: float = _setting(1.0, (float, 0.01, 100))
    mix_share: float = _setting(1.0, (float, 0, 1))
    adaptive: bool = _setting(True, (False, True))
    epochs: float = _setting(50, (float, 0.001, 1e5))
    batch_size: int = _setting(256, (int, 2, 2**20))
    learning_rate: float = _setting(4e-3, (float, 1e-8, 10))
    muon_rate: float = _setting(0.012, (float, 0, 10))
    weight_decay: float = _setting(0.1, (float, 0, 10))
    beta2: float = _setting(0.95, (float, 0.5, 0.99999))
    schedule: str = _setting("linear", ("linear", "cosine"))
    warmup: float = _setting(0.05, (float, 0, 0.9))
    patience: float = _setting(0.4, (float, 0.01, 1))
    early_stopping: bool = _setting(True, (False, True))
    tree_share: float = _setting(0.0, (float, 0, 0.9))
    averaging: float = _setting(0.99, (float, 0, 0.9999))
    members: int = _setting(1, (int, 1, 320))
    folds: int = _setting(1, (int, 1, 20))
    refit: bool = _setting(True, (False, True))

    def __post_init__(self) -> None:
        _check_fields(self)
        if self.d_model % self.n_heads:
            raise InputError(f"n_heads must divide d_model; got {self.n_heads} and {self.d_model}.")

    @property
    def n_networks(self) -> int:
        return self.members * self.folds

    def architecture(self, n_features: int, n_members: int = 1) -> Architecture:
        """Return the shape of the networks for a table of `n_features`.

        The blocks take the pooled sums directly, with no hidden layer, if a few of those sums side
        by side are `d_hidden` wide.
        """
        n_leading = min(self.n_leading, n_features)
        n_pools, rest = divmod(self.d_hidden, self.d_model)
        is_direct = self.n_blocks > 0 and not rest and n_pools <= _MOST_POOLS
        return Architecture(
            d_model=self.d_model,
            n_heads=self.n_heads,
            n_layers=self.n_layers if n_leading else 0,
            head="paper" if self.head == "paper" else "pooled",
            has_lookup=self.lookup > 0,
            masked=self.mask,
            n_members=n_members,
            n_leading=n_leading,
            n_pools=n_pools if is_direct else 2,
            has_hidden_layer=not is_direct,
            n_blocks=self.n_blocks,
            d_block=self.d_hidden if self.n_blocks else 0,
        )


@dataclass(frozen=True, kw_only=True)
class Settings:
    task: str = _setting("auto", TASK_CHOICES)
    drop: Sequence[str] = ()
    categorical: Sequence[str] = ()
    numeric: Sequence[str] = ()
    missing: Sequence[str] = ()
    """The values that mean missing, each as VALUE or COLUMN=VALUE."""
    weight: str | None = None
    text: Sequence[str] = ()
    increasing: Sequence[str] = ()
    decreasing: Sequence[str] = ()
    trend: Sequence[str] = ()
    offset: str | None = None
    loss: str | None = None
    huber_delta: float | None = _setting(None, (float, 1e-30, 1e30))
    tweedie_power: float | None = _setting(None, (float, 1.01, 1.99))
    exposure: str | None = None
    rank_within: str | None = None
    quantiles: Any = ()
    threshold: Any = None
    class_weight: Any = None
    """`aims.py` gives the forms that `quantiles`, `threshold` and `class_weight` may take."""
    metric: str | None = None
    positive: Any = None
    """The label of the class that a threshold, a constraint, reasons and metrics are about."""
    split_time: str | None = None
    split_group: str | None = None
    init_model: Any = None
    """A model's folder, or its files by name."""
    on_bad_value: str = _setting("error", ON_BAD_VALUE)
    max_features: int | None = _setting(None, (int, 1, MAX_FEATURES))
    crosses: bool = _setting(True, (False, True))
    preset: str = _setting("default", PRESETS)
    tune: str | None = _setting(None, TUNINGS)
    trials: int = _setting(30, (int, 1, 10_000))
    distill: bool = _setting(False, (False, True))
    teacher: Any = None
    """An estimator, a factory of one, or that factory's name as module:factory."""
    teacher_column: Sequence[str] = ()
    mlflow: bool = _setting(False, (False, True))
    time_limit: float | None = _setting(None, (float, 1e-3, 1e9))
    seed: int = _setting(0, (int, 0, 2**32 - 1))
    device: str = _setting("auto", DEVICES)
    threads: int | None = _setting(None, (int, 1, 4096))
    recipe: Mapping[str, Any] = field(default_factory=dict)
    """Fields of `Recipe` that replace the preset's."""
    per_target: Mapping[str, PerTarget] = field(default_factory=dict)
    """With several targets, the settings of `PER_TARGET`, whose fields above are then None."""

    def __post_init__(self) -> None:
        _check_fields(self)
        for loss in self._values_of("loss"):
            require_choice("loss", loss, loss_names())
        if self.metric is not None and not cutoff_of(str(self.metric)):
            require_choice("metric", self.metric, [*METRICS, "ndcg@10"])
        for name in COLUMN_LISTS:
            names = getattr(self, name)
            if not isinstance(names, list | tuple) or not all(isinstance(n, str) for n in names):
                raise InputError(f"{name} must be a list of column names; got {names!r}.")
        if not isinstance(self.missing, list | tuple) or not all(
            isinstance(value, str | int | float) for value in self.missing
        ):
            raise InputError(
                f'missing must be a list such as ["-200", "age=0"]; got {self.missing!r}.'
            )
        for name in SINGLE_COLUMNS:
            if not isinstance(value := getattr(self, name), str | None):
                raise InputError(f"{name} must be a column's name; got {value!r}.")
        rules = {entry.name: entry.metadata["rule"] for entry in fields(Recipe)}
        for name, value in self.recipe.items():
            _check(name, value, rules[name])
        object.__setattr__(self, "quantiles", read_quantiles(self.quantiles))
        for threshold in self._values_of("threshold"):
            read_threshold(threshold)
        if self.class_weight not in (None, BALANCED):
            read_class_weights(self.class_weight)
        for is_wrong, complaint in self._conflicts():
            if is_wrong:
                raise InputError(complaint)

    def _values_of(self, name: str) -> list[Any]:
        """Return what one of `PER_TARGET` is set to, for any target."""
        given = self.per_target.get(name) or PerTarget(getattr(self, name), ())
        return [value for value in (given.shared, *given.named) if value is not None]

    def of_target(self, index: int, *, has_classes: bool) -> "Settings":
        """Return the settings of one target, as if there were no other."""
        if not self.per_target:
            return self
        values: dict[str, Any] = {
            name: given.of(index, takes_shared=PER_TARGET[name] == has_classes)
            for name, given in self.per_target.items()
        }
        values |= {e.setting: None for k, e in LOSSES.items() if e.setting and k != values["loss"]}
        task = "binary" if has_classes else "regression"
        return replace(self, per_target={}, task=task, **values)

    def _conflicts(self) -> Iterator[tuple[object, str]]:
        """Yield, for each rule between settings, whether it is broken and the error message."""
        has_teacher = self.teacher is not None
        is_update = self.init_model is not None
        for_classes = self.is_for_classes
        uses = {name: getattr(self, name) for name in _FOR_ONE_TARGET}
        uses |= {"teacher": has_teacher, "tree_share": self.recipe.get("tree_share")}
        for name, is_used in uses.items():
            yield (
                is_used and self.per_target,
                f"{name if name == 'tree_share' else Option(name)} is for one target. Leave it "
                "out, or train a model for each target.",
            )
        yield (
            has_teacher and (self.teacher_column or self.tune),
            f"{opt.teacher} cannot be combined with {opt.teacher_column} or {opt.tune}.",
        )
        yield (
            self.is_for_values and (for_classes or self.task in ("binary", "multiclass")),
            f"{opt.loss}, {opt.exposure}, {opt.quantiles} and {opt.rank_within} are for a "
            f"regression, so they cannot go with classes, {opt.threshold}, {opt.class_weight} or "
            f"{opt.positive}.",
        )
        yield (
            for_classes and self.task == "regression",
            f"{opt.threshold}, {opt.class_weight} and {opt.positive} are for classes, not for a "
            "regression.",
        )
        for name in ("loss", "exposure", "quantiles", "teacher_column"):
            yield (
                self.rank_within and getattr(self, name),
                f"{opt.rank_within} has a loss of its own, so it cannot go with {Option(name)}.",
            )
        yield (
            self.quantiles and (self.loss or self.exposure),
            f"{opt.quantiles} have a loss of their own, so they cannot go with {opt.loss} or "
            f"{opt.exposure}.",
        )
        yield (
            self.quantiles and (has_teacher or self.teacher_column),
            f"{opt.quantiles} cannot be learned from a teacher, which gives one value for each "
            "row.",
        )
        yield (
            self.recipe.get("tree_share")
            and (self.quantiles or has_teacher or self.teacher_column or is_update),
            f"tree_share cannot go with {opt.quantiles}, a teacher or {opt.init_model}.",
        )
        yield (
            self.quantiles and self.recipe.get("refit") and not self.split_time,
            f"{opt.quantiles} are calibrated on rows that were not learned from, so refit cannot "
            "be on.",
        )
        yield (
            self.exposure and self.loss not in loss_names("rate") and not is_update,
            f"{opt.exposure} multiplies a rate, so it needs {opt.loss('poisson')}, gamma or "
            "tweedie.",
        )
        for loss, entry in LOSSES.items():
            is_set = entry.setting and getattr(self, entry.setting)
            is_unused = loss not in self._values_of("loss")
            yield is_set and is_unused, f"{entry.setting} is for {opt.loss(loss)}."
        head = self.recipe.get("head", "paper" if self.preset == "paper" else "pooled")
        yield (
            (self.increasing or self.decreasing) and head == "paper",
            f"{opt.increasing} and {opt.decreasing} need the pooled head, which the paper's "
            "network lacks.",
        )
        yield (
            self.recipe.get("n_blocks") and head == "paper",
            'n_blocks is for the pooled head. Set head = "pooled", or leave n_blocks out.',
        )
        yield (
            is_update and (self.has_student or self.tune),
            f"{opt.init_model} continues the networks as they are, so it cannot go with "
            f"{opt.tune}, {opt.distill} or {opt.teacher}.",
        )

    @property
    def is_for_values(self) -> bool:
        """Whether only a regression could be meant."""
        return bool(self.loss or self.exposure or self.quantiles or self.rank_within)

    @property
    def is_for_classes(self) -> bool:
        """Whether only classes could be meant."""
        return any(
            given is not None for given in (self.threshold, self.class_weight, self.positive)
        )

    @property
    def has_student(self) -> bool:
        """Whether the model is one network that learns from another model."""
        return self.distill or self.teacher is not None

    @classmethod
    def of(cls, values: Mapping[str, Any], targets: Sequence[str] = ("",)) -> "Settings":
        """Return settings from a flat mapping of this class's fields and `Recipe`'s.

        A value of None means the default. `targets` has the names that [TARGET=]VALUE may use.
        """
        top_level = {entry.name for entry in fields(cls)} - {"recipe", "per_target"}
        known = top_level | {entry.name for entry in fields(Recipe)}
        for name in values.keys() - known:
            nearest = difflib.get_close_matches(name, known, n=1)
            advice = (
                f"Did you mean {nearest[0]}?" if nearest else f"Use {', '.join(sorted(known))}."
            )
            raise InputError(f"There is no setting {quoted(name)}. {advice}")
        given = {
            name: value.item()
            if isinstance(value, numbers.Number) and hasattr(value, "item")
            else value
            for name, value in values.items()
            if value is not None
        }
        recipe = {name: given.pop(name) for name in sorted(given.keys() - top_level)}
        return cls(**given | _by_target(given, targets), recipe=recipe)


def _by_target(values: Mapping[str, Any], targets: Sequence[str]) -> dict[str, Any]:
    """Return the fields that take the place of the settings of `PER_TARGET`, as they were given."""
    if len(targets) > MAX_TARGETS:
        raise InputError(f"There are {len(targets):,} targets, and the limit is {MAX_TARGETS}.")
    if list(map(str.lower, targets)) in (["precision"], ["recall"]):
        targets = [""]  # recall=0.9 is then a threshold's rule
    found = {name: PerTarget.read(Option(name), values.get(name), targets) for name in PER_TARGET}
    if len(targets) == 1:
        return {name: given.of(0) for name, given in found.items()}
    return dict.fromkeys(found) | {"per_target": found}


class _Unmerged(Settings):
    """A file's settings, which may need the command's options to make sense together."""

    def _conflicts(self) -> Iterator[tuple[object, str]]:
        yield from ()


def read_config(path: Path) -> dict[str, Any]:
    """Return the settings in a TOML file, each checked by itself."""
    try:
        values = tomllib.loads(read_bytes(path).decode("utf-8-sig"))
        _Unmerged.of({k: v for k, v in values.items() if k not in PER_TARGET})
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except ValueError as error:
        raise InputError(f"{path} is not a TOML file in UTF-8: {error}") from error
    return values


def _check_fields(settings: Recipe | Settings) -> None:
    for entry in fields(settings):
        value = getattr(settings, entry.name)
        if "rule" in entry.metadata and not (value is None and entry.default is None):
            _check(entry.name, value, entry.metadata["rule"])


def _check(name: str, value: Any, rule: tuple[Any, ...]) -> None:
    if not isinstance(rule[0], type):
        require_choice(name, value, rule)
        return
    kind, low, high = rule
    is_number = isinstance(value, int | kind) and not isinstance(value, bool)
    if not (is_number and math.isfinite(value) and low <= value <= high):
        noun = "a whole number" if kind is int else "a number"
        raise InputError(f"{name} must be {noun} from {low:g} to {high:g}; got {value!r}.")
