"""`--by`: a column's rows, gathered into a few groups that a person can read."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa

from xf_runtime._base import Doubles, Integers
from xf_runtime._encoding import (
    KINDS,
    Repairs,
    blank_missing,
    canonical,
    column_array,
    judge,
    shown_mark,
    to_numpy,
)
from xf_runtime._tables import Batch

_MOST_GROUPS = 50
_NO_VALUE, _OTHERS = "(missing)", "(others)"


def group_rows(name: str, batches: Sequence[Batch]) -> dict[str, Integers]:
    """Dates go by day, month or year, many numbers by tenths, and the rarest levels together."""
    column = judge(name, batches, None, strict=False).column
    cells = (canonical(column_array(b, name), shown_mark(name, b.source)) for b in batches)
    labels, order = blank_missing(pa.concat_arrays(list(cells))), None
    if column and column.kind in ("date", "number"):
        encoder = KINDS[column.kind](column)
        order = (
            np.concatenate([encoder.encode(b, Repairs(), strict=False)[0] for b in batches])
            + column.origin
        )
        if column.kind == "date":
            labels = _periods(order)
        elif len(labels.unique()) > _MOST_GROUPS:
            labels = _tenths(order)
    encoded = labels.fill_null(_NO_VALUE).dictionary_encode()
    codes, names = to_numpy(encoded.indices), encoded.dictionary.to_pylist()
    common = np.argsort(-np.bincount(codes), kind="stable")[:_MOST_GROUPS]
    groups = {names[code]: np.flatnonzero(codes == code) for code in common}
    keys = {
        k: k if order is None else np.nan_to_num(order[v[0]], nan=np.inf) for k, v in groups.items()
    }
    groups = {label: groups[label] for label in sorted(groups, key=keys.__getitem__)}
    return groups | (
        {_OTHERS: np.flatnonzero(~np.isin(codes, common))} if len(names) > len(common) else {}
    )


def _periods(seconds: Doubles) -> pa.Array:
    times = np.nan_to_num(seconds).astype("datetime64[s]")
    for unit in "DMY":
        periods, places = np.unique(times.astype(f"datetime64[{unit}]"), return_inverse=True)
        if len(periods) <= _MOST_GROUPS:
            break
    return pa.array(periods.astype(str)).take(pa.array(places, mask=np.isnan(seconds)))


def _tenths(values: Doubles) -> pa.Array:
    edges = np.unique(np.nanquantile(values, np.linspace(0, 1, 11), method="lower"))
    names = [f"{low:.10g} to under {high:.10g}" for low, high in pairwise(edges[:-1])]
    names.append(f"{edges[-2:][0]:.10g} to {edges[-1]:.10g}")
    places = edges[1:-1].searchsorted(values, "right")
    return pa.array(names).take(pa.array(places, mask=np.isnan(values)))
