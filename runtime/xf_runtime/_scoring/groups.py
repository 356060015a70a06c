"""`--by`: a column's rows, gathered into a few groups that a person can read."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from xf_runtime._base import Integers
from xf_runtime._cells import blank_missing, canonical, column_array, shown_mark, to_numpy
from xf_runtime._features import KINDS, judge
from xf_runtime._tables import Batch

_MOST_GROUPS = 50
_NO_VALUE, _OTHERS = "(missing)", "(others)"


def group_rows(name: str, batches: Sequence[Batch]) -> dict[str, Integers]:
    """Return the indices of each group's rows, by the group's label.

    Dates are grouped by day, month or year, and many numbers by decile. The rarest levels share one
    group.
    """
    column = judge(name, batches, None, strict=False).column
    cells = (canonical(column_array(b, name), shown_mark(name, b.source)) for b in batches)
    labels = blank_missing(pa.concat_arrays(list(cells)))
    order = None
    if column:
        labels, order = KINDS[column.kind](column).groups(batches, labels, _MOST_GROUPS)
    encoded = labels.fill_null(_NO_VALUE).dictionary_encode()
    codes, names = to_numpy(encoded.indices), encoded.dictionary.to_pylist()
    common = np.argsort(-np.bincount(codes), kind="stable")[:_MOST_GROUPS]
    groups = {names[code]: np.flatnonzero(codes == code) for code in common}
    keys = {
        k: k if order is None else np.nan_to_num(order[v[0]], nan=np.inf) for k, v in groups.items()
    }
    groups = {label: groups[label] for label in sorted(groups, key=keys.__getitem__)}
    if len(names) > len(common):
        groups[_OTHERS] = np.flatnonzero(~np.isin(codes, common))
    return groups
