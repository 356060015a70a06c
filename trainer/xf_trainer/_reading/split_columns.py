"""The columns of `--split-time` and `--split-group`, as numbers."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from xf_runtime._base import Doubles, InputError, Integers, opt, quoted
from xf_runtime._cells import as_text, blank_missing, canonical, column_array, flags, shown_mark
from xf_runtime._features import KINDS, Repairs, Verdict, judge
from xf_runtime._schema import Schema
from xf_runtime._tables import Batch


def times_of(name: str, batches: Sequence[Batch], stored: Schema | None) -> Doubles | None:
    """Return each row's time, or None in an update whose rows all have the same time.

    `stored` is the earlier model's schema in an update, and otherwise None.
    """
    known = [c for c in stored.numeric if c.name == name] if stored else []
    verdict = Verdict(name, known[0], "") if known else judge(name, batches, None, strict=True)
    if stored:
        texts = pa.concat_arrays([as_text(column_array(b, name)) for b in batches])
        if len(texts.unique()) == 1:
            return None
    if (column := verdict.column) is None or column.levels:
        raise InputError(
            f"{opt.split_time} takes dates or numbers that vary, and column {quoted(name)} is "
            f"{'a category' if column else 'left out: ' + verdict.note.partition(';')[0]}. For "
            f"dates in another spelling, pass {opt.date_format}."
        )
    encoder = KINDS[column.kind](column)
    times = []
    for batch in batches:
        times.append(encoder.encode(batch, Repairs(), strict=True)[0])
        is_missing = np.isnan(times[-1])
        if is_missing.any():
            place = batch.place(int(is_missing.argmax()), name)
            raise InputError(f"{place}: {opt.split_time} needs a time in every row.")
    return np.concatenate(times)


def groups_of(name: str, batches: Sequence[Batch]) -> Integers:
    """Return each row's group number. A row with a missing value is a group by itself."""
    levels = [canonical(column_array(b, name), shown_mark(name, b.source)) for b in batches]
    codes = blank_missing(pa.concat_arrays(levels)).dictionary_encode().indices
    return np.where(flags(codes.is_null()), -1 - np.arange(len(codes)), codes.fill_null(0))
