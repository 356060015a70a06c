"""The saved model that `--from` continues. An update may only add to that model's schema."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property
from os import PathLike
from typing import Any, cast

import safetensors.numpy
from numpy.typing import NDArray

from xf_runtime._base import MAX_FEATURES, InputError, Option, opt, quoted
from xf_runtime._features import Verdict
from xf_runtime._format import CARD_FILE, WEIGHTS_FILE, Card, NetworkSettings, model_path
from xf_runtime._schema import Encoder, Schema
from xf_runtime._tables import Batch, Request
from xf_runtime._tasks import PerTarget, Task
from xf_trainer._decisions import check_positive_class
from xf_trainer._reading.roles import (
    DIRECTIONS,
    FORCED_KINDS,
    MUST_BE_FEATURES,
    NO_FEATURES,
    Role,
    Roles,
)
from xf_trainer._settings import (
    KEPT_BY_UPDATES,
    LOSSES,
    SINGLE_COLUMNS,
    Recipe,
    Settings,
    loss_of,
    read_class_weights,
)

_UNMARKED = ("drop", "numeric", "teacher_column")


@dataclass(frozen=True)
class EarlierModel:
    card: Card
    weights: bytes

    @cached_property
    def tensors(self) -> dict[str, NDArray[Any]]:
        return safetensors.numpy.load(self.weights)

    @property
    def shape(self) -> dict[str, Any]:
        """The settings that fix the architecture of the model's networks."""
        return asdict(cast(NetworkSettings, self.card.provenance.network))

    @classmethod
    def read(cls, model: Any) -> "EarlierModel":
        if isinstance(model, Mapping):
            card, weights = Card.parse(model[CARD_FILE], "init_model"), model[WEIGHTS_FILE]
        elif isinstance(model, str | PathLike):
            card = Card.read(folder := model_path(model))
            weights = card.read_weights(folder)
        else:
            raise InputError(
                f"init_model must be a model's folder or a fitted estimator; got {model!r}."
            )
        return cls(card, weights)

    def request(self, asked: Request) -> Request:
        """Return what to read: the model's columns, and any that had a role in its training."""
        provenance = self.card.provenance
        roles = (
            provenance.weight,
            provenance.split_time,
            provenance.split_group,
            self.card.task.query,
            *provenance.teacher_columns,
        )
        return Request([*asked.names, *self.card.schema.names], optional=list(filter(None, roles)))

    def with_roles(self, settings: Settings, header: list[str], where: str) -> Settings:
        """Return settings in which each column keeps its earlier role, unless another is named."""
        provenance = self.card.provenance
        kept: dict[str, Any] = {}
        if provenance.is_weighted and settings.weight is None:
            if provenance.weight not in header:
                column = f", in column {quoted(provenance.weight)}" if provenance.weight else ""
                raise InputError(
                    f"The model learned from weighted rows{column}, and {where} comes with no "
                    f"weights. Give them with {opt.weight}, or in Python as sample_weight."
                )
            kept["weight"] = provenance.weight
        if not (settings.split_time or settings.split_group):
            for role in ("split_time", "split_group"):
                if (name := getattr(provenance, role)) and name not in header:
                    raise InputError(
                        f"The model's rows were split by column {quoted(name)}, which {where} "
                        f"lacks. Add it, or name another with {Option(role)}."
                    )
                kept[role] = name
        kept["rank_within"] = settings.rank_within or self.card.task.query or None
        # A teacher's columns are optional in an update, because they only guide training.
        if not settings.teacher_column and set(provenance.teacher_columns) <= set(header):
            kept["teacher_column"] = tuple(provenance.teacher_columns)
        return replace(settings, **kept)

    def continued(self, settings: Settings, roles: Roles) -> Settings:
        """Return the settings for an update, refusing any that would change the model's structure.

        An option may repeat what the model has, so that a job can keep its command.
        """
        for name, agrees in self._agreements(settings, roles):
            if not agrees:
                raise InputError(
                    f"An update keeps the model's columns, target and networks, and {name} would "
                    "change them. Keep to what it has, or train a new model."
                )
        check_positive_class(self.card, settings)
        provenance = self.card.provenance
        n_members = self.card.architecture.n_members
        kept = {
            name: getattr(provenance, name)
            for name in KEPT_BY_UPDATES
            if getattr(settings, name) is None
        }
        if provenance.thresholds:
            asked = _thresholds(settings, self.card.task)
            rules = (new or old for new, old in zip(asked, provenance.thresholds, strict=True))
            kept["per_target"] = {**settings.per_target, "threshold": PerTarget(None, tuple(rules))}
        return replace(
            settings,
            preset=provenance.preset if settings.preset == Settings.preset else settings.preset,
            quantiles=self.card.task.quantiles,
            recipe={**settings.recipe, **self.shape, "members": n_members, "folds": 1},
            **kept,
        )

    def _agreements(self, settings: Settings, roles: Roles) -> Iterator[tuple[object, bool]]:
        """Yield each option that could change the model, and whether it agrees with the model."""
        schema, task = self.card.schema, self.card.task
        columns = {column.name: column for column in schema.columns}
        is_renamed = len(roles.targets) == len(task.parts) == 1
        yield opt.target, is_renamed or roles.targets == [part.target for part in task.parts]
        for i, part in enumerate(task.parts):
            families = ("auto", part.family, "multiclass" if part.classes else "")
            yield "another task", settings.task in families
            asked = settings.of_target(i, has_classes=bool(part.classes))
            yield opt.loss, asked.loss in (None, part.loss or part.usual_loss)
            for name in filter(None, (entry.setting for entry in LOSSES.values())):
                yield name, getattr(asked, name) in (None, part.loss_parameter)
            if settings.per_target and asked.positive is not None:
                yield opt.positive, part.class_index(asked.positive, opt.positive) == part.positive
        yield opt.rank_within, bool(settings.rank_within) == bool(task.query)
        yield opt.quantiles, settings.quantiles in ((), task.quantiles)
        yield opt.max_features, (settings.max_features or MAX_FEATURES) >= len(columns)
        sentinels = {
            *(value for part in task.parts for value in part.missing),
            *(value for column in schema.columns for value in column.missing),
        }
        yield (
            opt.missing,
            {str(entry).rpartition("=")[2] for entry in settings.missing} <= sentinels,
        )
        for name in settings.recipe.keys() & self.shape.keys():
            yield name, settings.recipe[name] == self.shape[name]
        sign = 1 if task.measured_class else -1
        for role in Role:
            for name in roles.named(role):
                if (column := columns.get(name)) is None:  # training may have dropped the column
                    yield role.option, role not in MUST_BE_FEATURES
                elif role in DIRECTIONS:
                    yield role.option, column.direction == sign * DIRECTIONS[role]
                elif role == Role.TREND:
                    yield role.option, column.slope is not None
                elif role in FORCED_KINDS:
                    yield role.option, column.kind == FORCED_KINDS[role]
                else:
                    yield role.option, role not in (Role.DROP, *NO_FEATURES)

    def grown(self, batches: list[Batch], targets: list[str]) -> tuple[Schema, list[Verdict]]:
        """Return the schema with what the new rows add to its columns, such as levels."""
        schema = self.card.schema
        prepared = list(map(Encoder(schema).prepared, batches))
        lowest = self.tensors["number_knots"][:, 0].tolist()
        lowest += [math.nan] * schema.n_categories
        verdicts = [
            encoder.grown(prepared, lowest[schema.spans[name].start], MAX_FEATURES - len(lowest))
            for name, encoder in schema.column_encoders.items()
        ]
        columns = tuple(verdict.column for verdict in verdicts if verdict.column)
        parts = [
            replace(p, target=name) for p, name in zip(schema.task.parts, targets, strict=True)
        ]
        return replace(schema, columns=columns, task=schema.task.with_parts(parts)), verdicts


def settings_to_keep(settings: Settings, recipe: Recipe, task: Task) -> dict[str, Any]:
    """Return the fields of `Provenance` from which a later update takes its settings."""
    kept = {name: getattr(settings, name) for name in KEPT_BY_UPDATES}
    kept = {name: value if value is None else _as_json(value) for name, value in kept.items()}
    network = {entry.name: getattr(recipe, entry.name) for entry in fields(NetworkSettings)}
    return kept | {
        "thresholds": _thresholds(settings, task) if settings.per_target else (),
        "preset": settings.preset,
        "network": NetworkSettings(**network),
        "is_weighted": settings.weight is not None,
        "weight": settings.weight,
        "teacher_columns": tuple(settings.teacher_column),
        "split_time": settings.split_time,
        "split_group": settings.split_group,
    }


def _thresholds(settings: Settings, task: Task) -> tuple[str | None, ...]:
    """Return each target's threshold, as the user gave it."""
    asked = (settings.of_target(i, has_classes=bool(p.classes)) for i, p in enumerate(task.parts))
    return tuple(None if each.threshold is None else str(each.threshold) for each in asked)


def _as_json(value: Any) -> str | dict[str, float]:
    if isinstance(value, Mapping):
        return {str(label): weight for label, weight in read_class_weights(value)}
    return str(value)


def column_options(settings: Settings) -> dict[str, Any]:
    """Return, for the card, the options about columns that leave no mark on the schema."""
    lists = {name: list(getattr(settings, name)) for name in _UNMARKED}
    return lists | {"on_bad_value": settings.on_bad_value}


def settings_of(card: Card) -> dict[str, Any]:
    """Return the settings that state the model's problem, so that a new fit solves the same."""
    columns, task, provenance = card.schema.columns, card.task, card.provenance
    sign = 1 if task.measured_class else -1
    lists = {
        "increasing": [c.name for c in columns if c.direction == sign],
        "decreasing": [c.name for c in columns if c.direction == -sign],
        "trend": [c.name for c in columns if c.slope is not None and c.kind != "offset"],
        "text": [c.name for c in columns if c.kind == "text"],
        "categorical": [c.name for c in columns if c.keeps_rare_levels],
        "missing": [f"{c.name}={value}" for c in columns for value in c.missing],
        "quantiles": list(task.quantiles),
        **{name: card.training.get(name) for name in _UNMARKED},
    }
    found: dict[str, Any] = {name: values for name, values in lists.items() if values}
    found |= {c.kind: c.name for c in columns if c.kind in SINGLE_COLUMNS}
    found |= {n: getattr(provenance, n) for n in (*KEPT_BY_UPDATES, "split_time", "split_group")}
    for name in ("date_format", "time_zone"):
        found[name] = next(filter(None, (getattr(c, name) for c in columns)), None)
    for part in task.parts:
        if (entry := loss_of(part)).setting and part.loss_parameter != entry.parameter(part.scale):
            found["config"] = found.get("config", {}) | {entry.setting: part.loss_parameter}
    if provenance.thresholds:
        found["threshold"] = _by_target(task, list(provenance.thresholds))
    if card.training.get("on_bad_value") == "missing":
        found["on_bad_value"] = "missing"
    return found | {
        "preset": provenance.preset,
        "seed": card.training.get("seed", 0),
        "rank_within": task.query or None,
        "loss": None if task.quantiles else _by_target(task, [p.loss or None for p in task.parts]),
        "positive": _by_target(task, [part.measured_label for part in task.parts])
        if task.positive is not None
        else None,
    }


def _by_target(task: Task, values: list[Any]) -> Any:
    if len(values) == 1:
        return values[0]
    pairs = zip(task.parts, values, strict=True)
    return {part.target: value for part, value in pairs if value is not None} or None
