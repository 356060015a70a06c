"""Pooling rare levels for privacy: a level of a few rows would reveal those rows and labels."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from xf_runtime._base import FIRST_LEVEL_CODE, UNSEEN_CODE, Doubles, Encoded, Flags, Integers, opt
from xf_runtime._cells import Column, Vocabulary
from xf_runtime._features import Verdict
from xf_runtime._schema import Schema
from xf_trainer._dataset import Dataset
from xf_trainer._features.step import Context, FeatureStep
from xf_trainer._reading import Table, check_features

FEWEST_ROWS = 5
"""The number of rows that a level, a cross's key or a text's term needs in order to be stored."""


def fewest_rows_for(schema: Schema, names: tuple[str, ...]) -> int:
    """Return the rows that a level of these columns needs: one, if the user named them all."""
    is_exempt = all(c.keeps_rare_levels for c in schema.columns if c.name in names)
    return 1 if is_exempt else FEWEST_ROWS


@dataclass(frozen=True)
class PoolRareLevels(FeatureStep):
    """A step that turns rare levels into the unseen one, except an earlier model's levels.

    A column that loses all its levels is dropped.
    """

    is_kept: dict[str, Flags]
    """For each category that has rare levels, whether each of its codes stays."""

    @classmethod
    def fit(cls, table: Table, context: Context) -> Self | None:
        dataset, schema = table.dataset, table.dataset.schema
        found: dict[str, Flags] = {}
        earlier = table.earlier.card.schema.categorical if table.earlier else []
        n_stored = {column.name: len(column.levels) for column in earlier}
        for column, codes in zip(schema.categorical, dataset.rows.codes.T, strict=False):
            counts = np.bincount(
                codes[dataset.main_rows], minlength=FIRST_LEVEL_CODE + len(column.levels)
            )
            if table.whole:
                counts = table.whole.level_counts.get(column.name, counts)
            is_kept = counts >= fewest_rows_for(schema, (column.name,))
            is_kept[: FIRST_LEVEL_CODE + n_stored.get(column.name, 0)] = True
            if not is_kept.all():
                found[column.name] = is_kept
        return cls(found) if found else None

    def transform(self, table: Table) -> Table:
        """Recode the rows in place, since a copy could be as large as the table."""
        schema, rows = table.dataset.schema, table.dataset.rows
        changed: dict[str, Column] = {}
        for column, codes in zip(schema.categorical, rows.codes.T, strict=False):
            if (is_kept := self.is_kept.get(column.name)) is not None:
                codes[:] = np.where(is_kept, is_kept.cumsum() - 1, UNSEEN_CODE)[codes]
                changed[column.name] = _with_levels(column, is_kept[FIRST_LEVEL_CODE:])
        emptied = {name for name, column in changed.items() if not column.levels}
        kept = [i for i, c in enumerate(schema.categorical) if c.name not in emptied]
        columns = (changed.get(c.name, c) for c in schema.columns if c.name not in emptied)
        schema = replace(schema, columns=tuple(columns))
        verdicts = [
            _revised(v, changed[v.name]) if v.name in changed else v for v in table.verdicts
        ]
        check_features(schema, verdicts, table.name, table.settings)
        rows = schema.completed(
            Encoded(rows.numbers, rows.codes[:, kept] if emptied else rows.codes)
        )
        return replace(
            table, dataset=replace(table.dataset, schema=schema, rows=rows), verdicts=verdicts
        )


def _with_levels(column: Column, is_kept: np.ndarray) -> Column:
    levels = tuple(level for level, stays in zip(column.levels, is_kept, strict=True) if stays)
    codes = Vocabulary(column.levels).encode(pa.array(column.spellings, pa.string()), None)[0]
    stays = np.append([True, False], is_kept)[codes]
    spellings = tuple(text for text, kept in zip(column.spellings, stays, strict=True) if kept)
    return replace(column, levels=levels, spellings=spellings)


def _revised(verdict: Verdict, column: Column) -> Verdict:
    if not column.levels:
        return Verdict(
            verdict.name, None, f"no level has {FEWEST_ROWS} rows; {opt.categorical} keeps it"
        )
    n_rare = len(verdict.column.levels if verdict.column else ()) - len(column.levels)
    note = f"{verdict.note}, of which {n_rare:,} have under {FEWEST_ROWS} rows and count as unseen"
    return replace(verdict, column=column, note=note)


def usual_unseen_shares(dataset: Dataset, split: tuple[Integers, Integers]) -> Doubles:
    """Return, for each feature, the share of held-out rows in which it would be unseen.

    The estimate is leave-one-out. Later rows and other groups may have more unseen levels, so with
    such a split the validation rows' share is used if it is larger.
    """
    schema = dataset.schema
    training, validation = split
    shares = np.zeros(len(schema.features))
    for name, share in dataset.unseen_texts.items():
        if name in schema.spans:
            shares[schema.spans[name].start] = share
    is_nonrandom = (
        dataset.n_validation_rows or dataset.times is not None or dataset.groups is not None
    )
    sources = [feature.encoder.sources for feature in schema.features[schema.n_numbers :]]
    for i, (codes, names) in enumerate(zip(dataset.rows.codes.T, sources, strict=True)):
        fewest, size = fewest_rows_for(schema, names), schema.code_counts[i]
        trials = [(dataset.main_rows, dataset.main_rows, fewest + 1)]
        if is_nonrandom:
            trials.append((training, validation, fewest))
        if dataset.represented > 1 and i < len(schema.categorical):
            trials = [(training, dataset.main_rows, 0)]  # all the table's rows have been counted
        for counted, scored, needed in trials:
            is_unseen = np.bincount(codes[counted], minlength=size) < needed
            is_unseen[:FIRST_LEVEL_CODE] = False, True
            place = schema.n_numbers + i
            shares[place] = max(shares[place], is_unseen[codes[scored]].mean())
    return shares
