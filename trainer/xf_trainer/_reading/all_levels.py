"""Giving the categories of a sampled table the levels, and the counts, of all its rows."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from xf_runtime._base import Integers
from xf_runtime._features import KINDS, Repairs, Verdict
from xf_runtime._schema import Encoder, Schema
from xf_runtime._tables import Batch, Source
from xf_trainer._reading.survey import Survey


def with_all_levels(
    schema: Schema, verdicts: list[Verdict], survey: Survey, source: Source
) -> tuple[Schema, list[Verdict], dict[str, Integers]]:
    """Return the schema and the verdicts with every level, and each category's rows by code."""
    columns, counts = {}, {}
    for column in (c for c in schema.categorical if c.name in survey.counts):
        counted = survey.counts[column.name]
        values = Batch(pa.table({column.name: counted["value"]}), source)
        values = Encoder(replace(schema, columns=(column,), generated=())).prepared(values)
        grown = schema.column_encoders[column.name].grown([values], 0, 0).column or column
        encoder = KINDS[column.kind](grown)
        (codes,) = encoder.encode(values, Repairs(), strict=True)
        totals = np.bincount(codes, counted["count"].to_numpy(), encoder.n_codes)
        columns[column.name], counts[column.name] = grown, totals.astype(np.int64)
    verdicts = [
        replace(v, column=c, note=f"{len(c.levels):,} levels") if (c := columns.get(v.name)) else v
        for v in verdicts
    ]
    schema = replace(schema, columns=tuple(columns.get(c.name, c) for c in schema.columns))
    return schema, verdicts, counts
