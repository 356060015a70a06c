"""Giving the categories of a sampled table the levels, and the counts, of all its rows."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa

from xf_runtime._base import Integers
from xf_runtime._features import KINDS, Repairs, Verdict
from xf_runtime._schema import Encoder, Schema
from xf_runtime._tables import Batch, Source
from xf_trainer._reading.counting import LevelCounts
from xf_trainer._reading.roles import Roles
from xf_trainer._reading.survey import Reader, Survey, usable_rows


def count_levels(schema: Schema, survey: Survey, read: Reader, roles: Roles) -> dict[str, pa.Table]:
    """Return the counts of the categories' values. Any that the survey missed are read again."""
    totals = dict(survey.counts)
    if missed := [column.name for column in schema.categorical if column.name not in totals]:
        counts = LevelCounts(missed)
        for batch in usable_rows(read, roles, missed):
            counts.add(batch)
        totals |= counts.totals()
    return {name: found for name, found in totals.items() if found is not None}


def with_all_levels(
    schema: Schema, verdicts: list[Verdict], totals: Mapping[str, pa.Table], source: Source
) -> tuple[Schema, list[Verdict], dict[str, Integers]]:
    """Return the schema and the verdicts with every level, and each category's rows by code."""
    columns, counts = {}, {}
    for column in (c for c in schema.categorical if c.name in totals):
        counted = totals[column.name]
        values = Batch(pa.table({column.name: counted["value"]}), source)
        values = Encoder(replace(schema, columns=(column,), generated=())).prepared(values)
        grown = schema.column_encoders[column.name].grown([values], 0, 0).column or column
        encoder = KINDS[column.kind](grown)
        (codes,) = encoder.encode(values, Repairs(), strict=True)
        by_code = np.bincount(codes, counted["count"].to_numpy(), encoder.n_codes)
        columns[column.name], counts[column.name] = grown, by_code.astype(np.int64)
    verdicts = [
        replace(v, column=c, note=f"{len(c.levels):,} levels") if (c := columns.get(v.name)) else v
        for v in verdicts
    ]
    schema = replace(schema, columns=tuple(columns.get(c.name, c) for c in schema.columns))
    return schema, verdicts, counts
