"""The saved model that `--from` continues: its schema is frozen, but for new levels."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from typing import Any, cast

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from xf_runtime._base import (
    MAX_FEATURES,
    MAX_LEVELS,
    UNSEEN_CODE,
    Flags,
    InputError,
    path_of,
    quoted,
)
from xf_runtime._encoding import (
    KINDS,
    Encoder,
    Repairs,
    Verdict,
    canonical,
    column_array,
    shown_mark,
)
from xf_runtime._format import CARD_FILE, WEIGHTS_FILE, Card, Column, Schema
from xf_runtime._monitoring import Measures, Metrics
from xf_runtime._tables import Batch
from xf_trainer._data.dataset import Dataset
from xf_trainer._data.roles import Roles
from xf_trainer._data.scaling import Scaling
from xf_trainer._settings import Settings

logger = logging.getLogger(__name__)

_ARCHITECTURE = (
    *("d_model", "n_heads", "n_leading", "n_layers", "head", "d_hidden", "n_blocks"),
    *("mask", "lookup"),
)
_KEPT_UNLESS_GIVEN = ("threshold", "class_weight", "metric")
_MANY_OUTSIDE = 0.2  # of the rows


@dataclass(frozen=True)
class EarlierModel:
    card: Card
    weights: bytes

    @cached_property
    def tensors(self) -> dict[str, NDArray[Any]]:
        return safetensors.numpy.load(self.weights)

    @property
    def shape(self) -> dict[str, Any]:
        """The settings that give its networks. Architecture 1 had two fewer."""
        recipe = {"n_leading": MAX_FEATURES, "n_blocks": 0} | self.card.training["recipe"]
        return {name: recipe[name] for name in _ARCHITECTURE}

    @classmethod
    def read(cls, model: Any) -> "EarlierModel":
        if isinstance(model, Mapping):
            card, weights = Card.parse(model[CARD_FILE], "init_model"), model[WEIGHTS_FILE]
        elif isinstance(model, str | PathLike):
            card = Card.read(folder := path_of(model))
            weights = card.read_weights(folder)
        else:
            raise InputError(
                f"init_model must be a model's folder or a fitted estimator; got {model!r}."
            )
        return cls(card, weights)

    def split_alike(self, settings: Settings) -> Settings:
        """By the same column as before, unless the settings name one."""
        if settings.split_time or settings.split_group:
            return settings
        facts = self.card.training
        return replace(
            settings, split_time=facts.get("split_time"), split_group=facts.get("split_group")
        )

    def continued(self, settings: Settings, roles: Roles) -> Settings:
        """An option may repeat what the model has, so that a job can keep its command."""
        for name, agrees in self._agreements(settings, roles):
            if not agrees:
                raise InputError(
                    f"An update keeps the model's columns, target and networks, and {name} would "
                    "change them. Keep to what it has, or train a new model."
                )
        facts, net = self.card.training, self.card.architecture
        if facts.get("weighted") and settings.weight is None:
            logger.warning(
                "The model learned from weighted rows, but these have no weights, so its "
                "predictions may shift. Give them with --weight, or sample_weight."
            )
        kept: dict[str, Any] = {
            k: facts.get(k) for k in _KEPT_UNLESS_GIVEN if getattr(settings, k) is None
        }
        return replace(
            settings,
            preset=facts["preset"] if settings.preset == Settings.preset else settings.preset,
            quantiles=self.card.schema.target.quantiles,
            recipe={**settings.recipe, **self.shape, "members": net.n_members, "folds": 1},
            **kept,
        )

    def _agreements(self, settings: Settings, roles: Roles) -> Iterator[tuple[str, bool]]:
        schema = self.card.schema
        target, columns = schema.target, {column.name: column for column in schema.columns}
        tasks = ("auto", target.task, "multiclass" if target.classes else "")
        yield "another task", settings.task in tasks
        yield (
            "--loss",
            settings.loss in (None, target.loss or ("" if target.classes else "squared")),
        )
        yield "--quantiles", settings.quantiles in ((), target.quantiles)
        for name in ("huber_delta", "tweedie_power"):
            yield name, getattr(settings, name) in (None, target.loss_parameter)
        yield "--max-features", (settings.max_features or MAX_FEATURES) >= len(schema.columns)
        gaps = {value for own in (target, *schema.columns) for value in cast(Column, own).missing}
        yield "--missing", {str(entry).rpartition("=")[2] for entry in settings.missing} <= gaps
        for name in settings.recipe.keys() & _ARCHITECTURE:
            yield name, settings.recipe[name] == self.shape[name]
        for flag in ("--drop", "--target", "--weight", "--teacher-column"):
            yield flag, not columns.keys() & roles.named(flag)
        for flag, kind in (
            ("--categorical", "category"),
            ("--numeric", "number"),
            ("--text", "text"),
        ):
            yield flag, all(columns[n].kind == kind for n in columns.keys() & roles.named(flag))
        for flag, field, value in (
            ("--increasing", "direction", 1),
            ("--decreasing", "direction", -1),
            ("--exposure", "kind", "exposure"),
        ):
            yield (
                flag,
                all(getattr(columns.get(n), field, None) == value for n in roles.named(flag)),
            )

    def with_new_levels(self, batches: list[Batch], target: str) -> tuple[Schema, list[Verdict]]:
        """They follow the old ones, so that every code keeps its meaning."""
        schema, verdicts = self.card.schema, []
        prepared = list(map(Encoder(schema).prepared, batches))
        for column in schema.columns:
            new = _unseen_levels(column, prepared) if column.levels else ()
            if len(column.levels + new) > MAX_LEVELS:
                raise InputError(f"Column {quoted(column.name)} would pass {MAX_LEVELS:,} levels.")
            note = f"{len(column.levels):,} levels, and {len(new):,} new" * bool(column.levels)
            verdicts.append(Verdict(column.name, replace(column, levels=column.levels + new), note))
        columns = tuple(verdict.column for verdict in verdicts if verdict.column)
        return replace(
            schema, columns=columns, target=replace(schema.target, name=target)
        ), verdicts

    def places_in(self, schema: Schema) -> tuple[NDArray[Any], Flags]:
        """For each of that schema's codes, its place among this model's, and whether it has one.

        A new level takes the place of its column's unseen one.
        """
        old, sizes = self.card.schema, schema.code_counts
        codes = np.arange(sum(sizes)) - np.repeat(schema.code_starts, sizes)
        is_known = codes < np.repeat(old.code_counts, sizes)
        return np.repeat(old.code_starts, sizes) + np.where(is_known, codes, UNSEEN_CODE), is_known

    def member(self, index: int, schema: Schema) -> dict[str, NDArray[Any]]:
        """Its tensors, with a value, an offset and `is_new` for each of that schema's codes."""
        prefix, (places, is_known) = f"members.{index}.", self.places_in(schema)
        own = {k.removeprefix(prefix): v for k, v in self.tensors.items() if k.startswith(prefix)}
        own["embedding.category_values"] = own["embedding.category_values"][places] * is_known
        own["embedding.is_new"] = ~is_known
        if (rows := own.pop("embedding.category_rows", None)) is not None:
            own["embedding.category_offsets"] = own["embedding.category_offsets"][rows[places]]
        return own

    def scaling(self) -> Scaling:
        knots, values = self.tensors["number_knots"], self.tensors["number_values"]
        middles = abs(values[:, :-1] - values[:, -1:]).argmin(axis=1)
        return Scaling(knots, values, middles, np.zeros_like(middles))

    def surprise(self, metrics: Metrics) -> float:
        """Its loss by these metrics, over that which it had when it was trained."""
        name = Measures.of(self.card.schema.target).loss
        return (metrics[name] or 0.0) / (self.card.training["metrics"][name] or 1e-30)

    def warn_of_new_ranges(self, dataset: Dataset) -> None:
        knots, numbers = self.tensors["number_knots"], dataset.rows.numbers
        shares = ((numbers < knots[:, 0]) | (numbers > knots[:, -1])).mean(axis=0)
        for column in dataset.schema.numeric:
            share = shares[dataset.schema.spans[column.name].start]
            if share > _MANY_OUTSIDE and column.kind not in ("date", "exposure"):
                logger.warning(
                    "Column %s is outside the model's range in %.0f%% of the rows, and an update "
                    "cannot tell such values apart. If that matters, train a new model.",
                    quoted(column.name),
                    100 * share,
                )


def _unseen_levels(column: Column, batches: list[Batch]) -> tuple[str, ...]:
    encoder, counts = KINDS[column.kind](column), Counter[str]()
    for batch in batches:
        (codes,) = encoder.encode(batch, Repairs(), strict=True)
        cells = column_array(batch, column.name).filter(codes == UNSEEN_CODE)
        counts.update(canonical(cells, shown_mark(column.name, batch.source)).to_pylist())
    return tuple(level for level, _ in counts.most_common())
