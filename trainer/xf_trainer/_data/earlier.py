"""The saved model that `--from` continues: its schema only grows."""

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
    InputError,
    quoted,
)
from xf_runtime._encoding import (
    KINDS,
    PARTS,
    Encoder,
    Repairs,
    Verdict,
    canonical,
    class_of,
    column_array,
    other_spellings,
    shown_mark,
    varying_parts,
)
from xf_runtime._format import CARD_FILE, WEIGHTS_FILE, Card, Column, Schema, model_path, years_of
from xf_runtime._tables import Batch, Request
from xf_trainer._data.roles import Roles
from xf_trainer._settings import Settings, read_threshold

_ARCHITECTURE = (
    *("d_model", "n_heads", "n_leading", "n_layers", "head", "d_hidden", "n_blocks"),
    *("mask", "lookup"),
)
_KEPT_UNLESS_GIVEN = ("threshold", "class_weight", "metric")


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
            card = Card.read(folder := model_path(model))
            weights = card.read_weights(folder)
        else:
            raise InputError(
                f"init_model must be a model's folder or a fitted estimator; got {model!r}."
            )
        return cls(card, weights)

    def request(self, asked: Request) -> Request:
        """Return what to read: the model's columns, and any that had a role in its training."""
        past = self.card.provenance
        roles = (past.weight, past.split_time, past.split_group, *past.teacher_columns)
        return Request([*asked.names, *self.card.schema.names], optional=list(filter(None, roles)))

    def with_roles(self, settings: Settings, header: list[str], where: str) -> Settings:
        """Give each column the role that it had, unless the settings give that role to another."""
        past, kept = self.card.provenance, dict[str, Any]()
        if past.is_weighted and settings.weight is None:
            if past.weight not in header:
                column = f", in column {quoted(past.weight)}" if past.weight else ""
                raise InputError(
                    f"The model learned from weighted rows{column}, and {where} comes with no "
                    "weights. Give them with --weight, or in Python as sample_weight."
                )
            kept["weight"] = past.weight
        if not (settings.split_time or settings.split_group):
            for role in ("split_time", "split_group"):
                if (name := getattr(past, role)) and name not in header:
                    flag = f"--{role.replace('_', '-')}"
                    raise InputError(
                        f"The model's rows were split by column {quoted(name)}, which {where} "
                        f"lacks. Add it, or name another with {flag}."
                    )
                kept[role] = name
        # A teacher only guides, so rows that it has not scored can do without.
        if not settings.teacher_column and set(past.teacher_columns) <= set(header):
            kept["teacher_column"] = tuple(past.teacher_columns)
        return replace(settings, **kept)

    def continued(self, settings: Settings, roles: Roles) -> Settings:
        """An option may repeat what the model has, so that a job can keep its command."""
        for name, agrees in self._agreements(settings, roles):
            if not agrees:
                raise InputError(
                    f"An update keeps the model's columns, target and networks, and {name} would "
                    "change them. Keep to what it has, or train a new model."
                )
        if self._turns_positive(settings):
            self._check_turning(settings)
        facts, net, past = self.card.training, self.card.architecture, self.card.provenance
        kept = {k: getattr(past, k) for k in _KEPT_UNLESS_GIVEN if getattr(settings, k) is None}
        return replace(
            settings,
            preset=facts["preset"] if settings.preset == Settings.preset else settings.preset,
            quantiles=self.card.schema.target.quantiles,
            recipe={**settings.recipe, **self.shape, "members": net.n_members, "folds": 1},
            **kept,
        )

    def _turns_positive(self, settings: Settings) -> bool:
        schema = self.card.schema
        if settings.positive is None or len(schema.target.classes) != 2:
            return False
        return class_of(schema, settings.positive, "--positive") != schema.target.measured_class

    def _check_turning(self, settings: Settings) -> None:
        """Refuse to let what was asked of one class pass to the other."""
        target = self.card.schema.target
        was = quoted(target.classes[target.measured_class])
        if self.card.schema.monotone:
            raise InputError(
                f"The model's monotone constraints are about {was}, so an update cannot make "
                "another class positive. Leave --positive out, or train a new model."
            )
        if target.threshold is not None and settings.threshold is None:
            raise InputError(
                f"The model's threshold is for {was}, and --positive names the other class. Give "
                "--threshold anew for that one, or leave --positive out."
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
        sign = 1 if target.measured_class else -1
        for flag, field, value in (
            ("--increasing", "direction", sign),
            ("--decreasing", "direction", -sign),
            ("--exposure", "kind", "exposure"),
        ):
            yield (
                flag,
                all(getattr(columns.get(n), field, None) == value for n in roles.named(flag)),
            )

    def grown(
        self, batches: list[Batch], target: str, settings: Settings
    ) -> tuple[Schema, list[Verdict]]:
        """Return the schema with the new rows' levels and the parts that their dates add."""
        schema = self.card.schema
        prepared = list(map(Encoder(schema).prepared, batches))
        verdicts = [self._grown(column, prepared) for column in schema.columns]
        columns = tuple(verdict.column for verdict in verdicts if verdict.column)
        changed = replace(schema.target, name=target)
        rule, is_turned = self.card.provenance.threshold, self._turns_positive(settings)
        if settings.threshold is not None and (
            rule is None or is_turned or read_threshold(rule) != read_threshold(settings.threshold)
        ):  # the earlier threshold was for another aim
            changed = replace(changed, threshold=None)
        return replace(schema, columns=columns, target=changed), verdicts

    def _grown(self, column: Column, batches: list[Batch]) -> Verdict:
        if column.kind == "date":
            if column.zoned is False and not column.time_zone:  # its clock now has a name
                column = replace(column, time_zone=batches[0].source.time_zone)
            return self._with_new_parts(column, batches)
        if not column.levels:
            return Verdict(column.name, column, "")
        new = _unseen_levels(column, batches)  # they follow the old, whose codes keep their meaning
        if len(levels := column.levels + new) > MAX_LEVELS:
            raise InputError(f"Column {quoted(column.name)} would pass {MAX_LEVELS:,} levels.")
        spellings = tuple(
            sorted({*column.spellings, *other_spellings(column.name, batches, levels)})
        )
        note = f"{len(column.levels):,} levels, and {len(new):,} new"
        return Verdict(column.name, replace(column, levels=levels, spellings=spellings), note)

    def _with_new_parts(self, column: Column, batches: list[Batch]) -> Verdict:
        encoder, place = KINDS[column.kind](column), self.card.schema.spans[column.name].start
        instants = [encoder.encode(batch, Repairs(), strict=False)[0] for batch in batches]
        seconds = np.concatenate(instants) + column.origin
        seconds = seconds[~np.isnan(seconds)]
        # A part that never varied in training had the same value at every old time.
        varying = varying_parts(np.append(seconds, self._an_old_time(column, place)))
        new = [part for part in varying if part not in column.parts]
        if len(self.card.schema.features) + len(PARTS) > MAX_FEATURES:
            new = []
        parts = tuple(part for part in PARTS if part in (*column.parts, *new))
        years = years_of(np.append(seconds, column.origin)) + column.years
        grown = replace(column, parts=parts, years=(min(years), max(years)))
        return Verdict(column.name, grown, ", ".join(parts))

    def _an_old_time(self, column: Column, place: int) -> float:
        """Return the first time in training, to a quarter hour, since a knot is in float32."""
        seconds = float(self.tensors["number_knots"][place, 0]) + column.origin
        return float(round(seconds / 900) * 900)


def _unseen_levels(column: Column, batches: list[Batch]) -> tuple[str, ...]:
    encoder, counts = KINDS[column.kind](column), Counter[str]()
    for batch in batches:
        (codes,) = encoder.encode(batch, Repairs(), strict=True)
        cells = column_array(batch, column.name).filter(codes == UNSEEN_CODE)
        counts.update(canonical(cells, shown_mark(column.name, batch.source)).to_pylist())
    return tuple(level for level, _ in counts.most_common())
