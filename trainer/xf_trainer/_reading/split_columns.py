"""The columns of `--split-time` and `--split-group`, as numbers."""

import hashlib
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from xf_runtime._base import Doubles, InputError, Integers, opt, quoted
from xf_runtime._cells import (
    Column,
    as_text,
    blank_missing,
    canonical,
    column_array,
    flags,
    shown_mark,
)
from xf_runtime._features import KINDS, Repairs, Verdict, judge
from xf_runtime._format import Hashes
from xf_runtime._schema import Schema
from xf_runtime._tables import Batch


def clock_of(name: str, batches: Sequence[Batch], stored: Schema | None) -> Column | None:
    """Return the format of the times, or None in an update whose rows all have the same time.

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
    return column


def times_of(clock: Column, batches: Sequence[Batch]) -> Doubles:
    encoder = KINDS[clock.kind](clock)
    times = []
    for batch in batches:
        times.append(encoder.encode(batch, Repairs(), strict=True)[0])
        is_missing = np.isnan(times[-1])
        if is_missing.any():
            place = batch.place(int(is_missing.argmax()), clock.name)
            raise InputError(f"{place}: {opt.split_time} needs a time in every row.")
    return np.concatenate(times)


def groups_of(name: str, batches: Sequence[Batch]) -> Integers:
    """Return each row's group number. A row with a missing value is a group by itself."""
    levels = [canonical(column_array(b, name), shown_mark(name, b.source)) for b in batches]
    codes = blank_missing(pa.concat_arrays(levels)).dictionary_encode().indices
    return np.where(flags(codes.is_null()), -1 - np.arange(len(codes)), codes.fill_null(0))


def keys_of(name: str | None, batch: Batch, numbers: Integers) -> Hashes:
    """Return a hash of each row's level, which is the same in every batch.

    With no column, or no value, a row gets a hash of its entry in `numbers`.
    """
    if name is None:
        return scrambled(numbers)
    encoded = column_array(batch, name).dictionary_encode()
    levels = blank_missing(canonical(encoded.dictionary, None))
    texts = levels.fill_null("").to_pylist()
    digests = (hashlib.blake2b(text.encode(), digest_size=8).digest() for text in [*texts, ""])
    indices = encoded.indices.fill_null(len(texts)).to_numpy()
    is_missing = np.append(flags(levels.is_null()), True)[indices]
    return np.where(
        is_missing, scrambled(numbers), np.frombuffer(b"".join(digests), "<u8")[indices]
    )


def scrambled(numbers: Integers | Hashes) -> Hashes:
    """Return a different pseudo-random number for each different one (SplitMix64)."""
    mixed = (numbers.astype(np.uint64) + 1) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ mixed >> shift) * np.uint64(factor)
    return np.asarray(mixed ^ mixed >> 31, np.uint64)
