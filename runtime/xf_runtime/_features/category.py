"""Columns of levels, which become codes."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from xf_runtime._base import (
    FIRST_LEVEL_CODE,
    MAX_LEVELS,
    UNSEEN_CODE,
    InputError,
    opt,
    quoted,
    worded,
)
from xf_runtime._cells import (
    CELLS_SAMPLED,
    LIKE_A_DATE,
    Column,
    Vocabulary,
    blank_missing,
    canonical,
    column_array,
    flags,
    loose_form,
    matches,
    shown_mark,
    to_numpy,
    units_of,
)
from xf_runtime._features.column import FEWEST_ROWS_FOR_AN_ID, ColumnEncoder, Verdict
from xf_runtime._features.feature import Repairs
from xf_runtime._tables import Batch

logger = logging.getLogger(__name__)


class CategoryEncoder(ColumnEncoder):
    kind = "category"

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(self.column.levels)

    @property
    def n_codes(self) -> int:
        return FIRST_LEVEL_CODE + len(self.column.levels)

    @staticmethod
    def is_declared(name: str, batches: Sequence[Batch]) -> bool:
        data_type = batches[0].table[name].type
        return bool(pa.types.is_dictionary(data_type) or pa.types.is_boolean(data_type))

    @staticmethod
    def is_apparent(name: str, batches: Sequence[Batch]) -> bool:
        return True

    @classmethod
    def judge(
        cls, name: str, batches: Sequence[Batch], *, is_forced: bool, strict: bool
    ) -> Verdict:
        counted = _without_missing(name, _count_levels(name, batches), is_forced=is_forced)
        n_rows = sum(len(batch.table) for batch in batches)
        n_present = int(to_numpy(counted["count"].combine_chunks()).sum())
        if not len(counted):
            return Verdict(name, None, "empty")
        counted = _without_stray_spellings(counted)
        n_levels = len(counted)
        sample = counted["level"][:CELLS_SAMPLED].combine_chunks()
        units = units_of(sample)
        if not is_forced and n_levels > 20 and not units.null_count and len(units.unique()) > 1:
            logger.warning(
                "Column %s holds amounts in several units. In one, they would be numbers.",
                quoted(name),
            )
        if not is_forced and matches(sample, LIKE_A_DATE).mean() > 0.8:
            logger.warning(
                worded(
                    "Column %s seems to hold dates, such as %s, in a spelling that is not read. "
                    f"For them to be dates and not levels, pass {opt.date_format} with their "
                    "pattern."
                ),
                quoted(name),
                quoted(counted["level"][0]),
            )
        if n_levels == 1 and n_present == n_rows:
            return Verdict(name, None, "constant")
        if not is_forced and n_present >= FEWEST_ROWS_FOR_AN_ID:
            n_words = pc.mean(pc.count_substring(counted["level"], " ")).as_py() + 1
            if n_words > 4 and n_levels > 0.5 * n_present:
                return Verdict(name, None, f"free text; {opt.text} learns from it")
            if n_levels > 0.9 * n_present:
                note = f"nearly every row differs; {opt.categorical} or {opt.text} keeps it"
                return Verdict(name, None, note)
        if n_levels > MAX_LEVELS:
            raise InputError(
                f"Column {quoted(name)} has {n_levels:,} levels, past the limit of "
                f"{MAX_LEVELS:,}. Group the rare ones, or leave it out with {opt.drop}."
            )
        levels = tuple(counted["level"].to_pylist())
        column = Column(
            name,
            cls.kind,
            levels=levels,
            spellings=_other_spellings(name, batches, levels),
            keeps_rare_levels=is_forced,
        )
        return Verdict(name, column, f"{n_levels:,} levels", 1 - n_present / n_rows)

    def encode(self, batch: Batch, repairs: Repairs, *, strict: bool) -> Sequence[NDArray[Any]]:
        name = self.column.name
        codes, n_recased = self._vocabulary.encode(column_array(batch, name), batch.source.decimal)
        if n_recased:
            repairs[name, "recased"] = n_recased
        return [codes]

    def grown(self, batches: Sequence[Batch], lowest: float, n_spare_features: int) -> Verdict:
        """Append the new levels after the old ones, so that the old codes keep their meaning."""
        column, name = self.column, self.name
        counts = Counter[str]()
        for batch in batches:
            (codes,) = self.encode(batch, Repairs(), strict=True)
            cells = column_array(batch, name).filter(codes == UNSEEN_CODE)
            counts.update(canonical(cells, shown_mark(name, batch.source)).to_pylist())
        levels = column.levels + tuple(level for level, _ in counts.most_common())
        if len(levels) > MAX_LEVELS:
            raise InputError(f"Column {quoted(name)} would pass {MAX_LEVELS:,} levels.")
        spellings = tuple(sorted({*column.spellings, *_other_spellings(name, batches, levels)}))
        note = f"{len(column.levels):,} levels, and {len(counts):,} new"
        return Verdict(name, replace(column, levels=levels, spellings=spellings), note)


def _count_levels(name: str, batches: Sequence[Batch]) -> pa.Table:
    """Return each `level` with its `count`, most frequent first. Blanks have the level null."""
    parts = []
    for batch in batches:
        counted = column_array(batch, name).value_counts()
        level = canonical(counted.field("values"), shown_mark(name, batch.source))
        parts.append(pa.table({"level": level, "count": counted.field("counts")}))
    totals = pa.concat_tables(parts).group_by("level").aggregate([("count", "sum")])
    totals = totals.rename_columns({"count_sum": "count"})
    return totals.sort_by([("count", "descending"), ("level", "ascending")])


def _other_spellings(name: str, batches: Sequence[Batch], levels: Sequence[str]) -> tuple[str, ...]:
    """Return each cell's text that is not itself a level, with 7.0 as Python writes that float."""
    cells = (column_array(batch, name).unique().drop_null().to_pylist() for batch in batches)
    written = {str(cell) for part in cells for cell in part if isinstance(cell, str | float)}
    return tuple(sorted(written.difference(levels)))


def _without_missing(name: str, counted: pa.Table, *, is_forced: bool) -> pa.Table:
    """Drop the levels that spell a missing value.

    A forced category that has blanks keeps "NA" and "None", which may be North America and an
    answer.
    """
    levels = counted["level"].combine_chunks()
    is_level = flags(blank_missing(levels).is_valid())
    may_be_level = matches(levels, "(?i:na|none)") & (levels.null_count > 0)
    if may_be_level.any() and is_level.any() and not is_forced:
        logger.warning(
            worded(
                "Column %s has both blanks and %s, and both count as gaps. To keep them apart, "
                f"name it with {opt.categorical}."
            ),
            quoted(name),
            quoted(levels.filter(may_be_level)[0]),
        )
    return counted.filter(is_level | (may_be_level & is_forced))


def _without_stray_spellings(counted: pa.Table) -> pa.Table:
    """Drop a rare "OSLO" beside a common "Oslo". The encoder matches it to the common level."""
    groups = to_numpy(loose_form(counted["level"].combine_chunks()).dictionary_encode().indices)
    counts = to_numpy(counted["count"].combine_chunks())
    commonest = counts[np.unique(groups, return_index=True)[1]]
    return counted.filter(5 * counts > commonest[groups])
