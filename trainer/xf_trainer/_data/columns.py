"""Each column's kind, judged on all of its cells."""

import logging
import re
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xf_runtime._arrays import Doubles
from xf_runtime._encoding.categories import as_text, canonical, loose_form
from xf_runtime._encoding.dates import PARTS, is_date, parse_dates, parse_times, split_dates
from xf_runtime._encoding.encoder import cells, parse
from xf_runtime._encoding.numbers import parse_numbers
from xf_runtime._encoding.problems import CellError
from xf_runtime._encoding.text import blank_missing, flags, is_text, matches, plain, to_numpy
from xf_runtime._encoding.units import units_of
from xf_runtime._errors import InputError, quoted
from xf_runtime._limits import MAX_LEVELS
from xf_runtime._schema import Column, Kind
from xf_runtime._tables.batch import Batch

logger = logging.getLogger(__name__)

_ID_NAME = re.compile(
    r"(?i:(?:^|[\W_])(?:id|uid|uuid|key|index|idx|row_?(?:no|num|number)?|no|nr)(?:$|[\W_]))"
    r"|[a-z]I[dD]$|^Unnamed: \d+$|^__index_level_\d+__$"
)
_FEWEST_ROWS_FOR_AN_ID = 20
_LEVELS_SAMPLED = 1_000


@dataclass(frozen=True)
class Verdict:
    name: str
    column: Column | None
    """None if it is left out."""
    note: str
    missing_share: float = 0.0
    is_id: bool = False

    @property
    def kind(self) -> str:
        return self.column.kind if self.column else "left out"


def judge(name: str, batches: Sequence[Batch], forced: Kind | None, *, strict: bool) -> Verdict:
    """What to do with a column. A `forced` kind stands, even for an id or free text."""
    if forced is None and any(is_opaque(batch.table[name]) for batch in batches):
        return Verdict(name, None, "holds lists, records or bytes")
    kind = forced or _kind(name, batches)
    if kind == "category":
        return _category(name, batches, is_forced=forced is not None)
    column = Column(name, kind, unit=usual_unit(name, batches) if kind == "number" else "")
    if kind == "date":
        column = replace(column, date_format=batches[0].source.date_format)
        _settle_day_first(name, batches)
    try:
        values = np.concatenate(
            [parse(batch, column, cells(batch, name), strict=strict)[0] for batch in batches]
        )
    except InputError as error:
        raise InputError(f"{error} If it is a category, name it with --categorical.") from None
    present = values[~np.isnan(values)]
    if not len(present):
        return Verdict(name, None, "empty")
    if len(present) == len(values) and present.min() == present.max():
        return Verdict(name, None, "constant")
    missing_share = 1 - len(present) / len(values)
    if kind == "date":
        return _date(column, batches, present, missing_share)
    if kind == "time":
        earliest, latest = (
            time.strftime("%H:%M", time.gmtime(end)) for end in (present.min(), present.max())
        )
        return Verdict(name, column, f"{earliest} to {latest}", missing_share)
    note = f"{present.min():.6g} to {present.max():.6g} {column.unit}".rstrip()
    is_id = forced is None and _is_numeric_id(name, present)
    has_comma = any(batch.source.decimal == "," for batch in batches)
    column = replace(column, origin=_origin(present), decimal_comma=has_comma)
    return Verdict(name, column, note, missing_share, is_id)


def is_opaque(column: pa.ChunkedArray) -> bool:
    if pa.types.is_nested(column.type) or pa.types.is_fixed_size_binary(column.type):
        return True
    try:
        plain(column)
    except pa.ArrowInvalid:  # bytes that are not text
        return True
    return False


def _kind(name: str, batches: Sequence[Batch]) -> Kind:
    first = batches[0].table[name]
    if pa.types.is_dictionary(first.type) or pa.types.is_boolean(first.type):
        return "category"
    if all(is_date(batch.table[name]) for batch in batches) or _fits_format(name, batches[0]):
        return "date"
    if holds_numbers(name, batches) and not any(_has_codes(cells(b, name)) for b in batches):
        return "number"
    if _holds_times(name, batches):
        return "time"
    return "date" if _holds_dates(name, batches) else "category"


def _fits_format(name: str, batch: Batch) -> bool:
    """With --date-format %Y%m%d, 20240131 is a date and not a number."""
    if not (pattern := batch.source.date_format):
        return False
    text = blank_missing(as_text(cells(batch, name)[:_LEVELS_SAMPLED])).drop_null()
    parsed = pc.strptime(text, pattern, "s", error_is_null=True)
    return bool(flags(pc.equal(pc.strftime(parsed, pattern), text)).sum() > 0.8 * len(text))


def usual_unit(name: str, batches: Sequence[Batch]) -> str:
    """The currency or percent sign beside most of a column's first values, if there is one."""
    for batch in batches:
        if not is_text(array := cells(batch, name)):
            continue
        sample = blank_missing(as_text(array.unique()[:_LEVELS_SAMPLED])).drop_null()
        if len(sample):
            units = Counter(units_of(sample).to_pylist())
            return str(units.most_common(1)[0][0] or "")
    return ""


def holds_numbers(name: str, batches: Sequence[Batch]) -> bool:
    """True as well where a few cells are not numbers: those are mistakes, to be reported."""
    n_good, n_bad, unit = 0, 0, usual_unit(name, batches)
    numbers: set[float] = set()
    words: set[str] = set()
    for batch in batches:
        array = cells(batch, name)
        try:
            values, bad = parse_numbers(array, batch.source, unit=unit)
        except CellError:  # numbers such as 1,234, whose mark the encoder will ask about
            return bool(unit) or _mostly_digits(array)
        present = values[~np.isnan(values)]
        n_good += len(present)
        numbers.update(np.unique(present[: 10 * _LEVELS_SAMPLED]).tolist()[:100])
        if bad is not None and bad.any():
            n_bad += int(bad.sum())
            words.update(pc.unique(array.filter(bad))[:100].to_pylist())
    if not n_bad:
        return True
    # With few different numbers, as in 0, 1, 2 and "3+", the words are levels like the rest.
    is_varied = len(numbers) > 12
    return is_varied and (n_bad <= 0.05 * n_good or (len(words) <= 3 and n_bad <= n_good))


def _mostly_digits(text: pa.Array) -> bool:
    return bool(matches(text, r"[\d\s.,()+-]+").sum() > 0.5 * (len(text) - text.null_count))


def _has_codes(array: pa.Array) -> bool:
    """Cells that parse as numbers but are not quantities: postcodes such as 02134, and booleans."""
    return is_text(array) and bool(matches(array, r"\s*(?:0\d+|(?i:true|false))\s*").any())


def _holds_times(name: str, batches: Sequence[Batch]) -> bool:
    """Every cell must be one: durations and match scores look alike until one passes 23:59."""
    arrays = [cells(batch, name) for batch in batches]
    sample_first = [arrays[0][:_LEVELS_SAMPLED], *arrays]
    return not any(np.any(parse_times(array)[1]) for array in sample_first)


def _holds_dates(name: str, batches: Sequence[Batch]) -> bool:
    n_dates = n_bad = 0
    for batch in batches:
        array = cells(batch, name).drop_null()[:_LEVELS_SAMPLED]
        try:
            seconds, bad = parse_dates(
                array, Column(name, "date"), replace(batch.source, day_first={})
            )
        except CellError:  # dates such as 01/02/2024
            return True
        n_dates += int((~np.isnan(seconds)).sum())
        n_bad += 0 if bad is None else int(bad.sum())
        if n_dates + n_bad >= _LEVELS_SAMPLED:
            break
    return n_dates > 4 * n_bad


def _settle_day_first(name: str, batches: Sequence[Batch]) -> None:
    """Let a later batch show whether the day comes first, where the first one does not."""
    for batch in batches:
        if name not in batch.source.day_first:
            with suppress(CellError):
                parse_dates(cells(batch, name), Column(name, "date"), batch.source)


def _date(column: Column, batches: Sequence[Batch], seconds: Doubles, missing: float) -> Verdict:
    origin = float(np.median(seconds).round())
    varying = [
        part
        for part, values in zip(PARTS, split_dates(seconds, origin, PARTS), strict=True)
        if part == "instant" or values.min() < values.max()
    ]
    orders = {b.source.day_first[column.name] for b in batches if column.name in b.source.day_first}
    day_first = orders.pop() if len(orders) == 1 else None
    column = replace(column, origin=origin, parts=tuple(varying), day_first=day_first)
    return Verdict(column.name, column, ", ".join(varying), missing)


def _origin(values: Doubles) -> float:
    """The median, if the values sit so far from zero that float32 would blur them."""
    finite = np.unique(values[abs(values) < 1e30])  # so that a common 0 for "never" counts once
    if not len(finite):
        return 0.0
    low, median, high = np.quantile(finite, [0.25, 0.5, 0.75], method="lower").tolist()
    step = float(np.spacing(np.float32(abs(median))))
    spread = high - low or float(np.ptp(finite))
    is_blurred = step > 1e-5 * spread or (step > 1 and abs(median) > spread)
    return float(median) if is_blurred else 0.0


def _is_numeric_id(name: str, values: Doubles) -> bool:
    if len(values) < _FEWEST_ROWS_FOR_AN_ID or not (abs(values) < 1e30).all() or (values % 1).any():
        return False
    if name == "Unnamed: 0":  # a pandas index, which may repeat
        return True
    if _ID_NAME.search(name):
        is_rounded = abs(values).min() > 2**53  # so that neighbouring ids look equal
        return bool(is_rounded) or len(np.unique(values)) >= 0.95 * len(values)
    return values[0] in (0, 1) and bool((np.diff(values) == 1).all())


def _count_levels(name: str, batches: Sequence[Batch]) -> pa.Table:
    """Each `level` with its `count`, most frequent first. Missing cells are not among them."""
    parts = []
    for batch in batches:
        counted = cells(batch, name).value_counts()
        level = blank_missing(canonical(counted.field("values"), batch.source.decimal))
        parts.append(pa.table({"level": level, "count": counted.field("counts")}).drop_null())
    totals = pa.concat_tables(parts).group_by("level").aggregate([("count", "sum")])
    totals = totals.rename_columns({"count_sum": "count"})
    return totals.sort_by([("count", "descending"), ("level", "ascending")])


def _without_stray_spellings(counted: pa.Table) -> pa.Table:
    """A rare "OSLO" beside a common "Oslo" is no level of its own: the encoder will match them."""
    groups = to_numpy(loose_form(counted["level"].combine_chunks()).dictionary_encode().indices)
    counts = to_numpy(counted["count"].combine_chunks())
    commonest = counts[np.unique(groups, return_index=True)[1]]
    return counted.filter(5 * counts > commonest[groups])


def _category(name: str, batches: Sequence[Batch], *, is_forced: bool) -> Verdict:
    counted = _count_levels(name, batches)
    n_levels, n_rows = len(counted), sum(len(batch.table) for batch in batches)
    n_present = int(to_numpy(counted["count"].combine_chunks()).sum())
    if not n_levels:
        return Verdict(name, None, "empty")
    counted = _without_stray_spellings(counted)
    n_levels = len(counted)
    units = units_of(counted["level"][:_LEVELS_SAMPLED].combine_chunks())
    if not is_forced and n_levels > 20 and not units.null_count and len(units.unique()) > 1:
        logger.warning(
            "Column %s holds amounts in several units. In one, they would be numbers.", quoted(name)
        )
    if n_levels == 1 and n_present == n_rows:
        return Verdict(name, None, "constant")
    if not is_forced and n_present >= _FEWEST_ROWS_FOR_AN_ID:
        n_words = pc.mean(pc.count_substring(counted["level"], " ")).as_py() + 1
        if n_words > 4 and n_levels > 0.5 * n_present:
            return Verdict(name, None, "free text; --categorical keeps it")
        if n_levels > 0.9 * n_present:
            return Verdict(name, None, "nearly every row differs; --categorical keeps it")
    if n_levels > MAX_LEVELS:
        raise InputError(
            f"Column {quoted(name)} has {n_levels:,} levels, past the limit of {MAX_LEVELS:,}. "
            "Group the rare ones, or leave it out with --drop."
        )
    column = Column(name, "category", levels=tuple(counted["level"].to_pylist()))
    return Verdict(name, column, f"{n_levels:,} levels", 1 - n_present / n_rows)
