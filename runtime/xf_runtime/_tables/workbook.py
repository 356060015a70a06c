"""Workbooks. The one visible sheet that has the wanted columns is read."""

import logging
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any
from xml.parsers.expat import ExpatError

import pyarrow as pa
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from xf_runtime._base import MAX_EMPTY_CELLS, MAX_TITLE_ROWS, InputError, open_stream, opt, quoted
from xf_runtime._tables.batch import Batch, ReadOptions, Request, Source, rows_per_batch
from xf_runtime._tables.header import header_score, refuse_repeated_header, select_stored
from xf_runtime._tables.objects import cell_kind, common_type, to_array
from xf_runtime._tables.sheet_survey import Range, Survey, survey_sheet
from xf_runtime._tables.streams import READ_ERRORS

logger = logging.getLogger(__name__)

_MOST_EMPTY_PER_FILLED = 20


@dataclass(frozen=True)
class _Sheet:
    name: str
    cells: CalamineSheet
    survey: Survey
    header: list[str]
    header_line: int
    n_found: int
    """The number of requested names that are in the header."""
    is_first_full_row: bool
    """Whether the header is the first full row, unlike a note that only mentions a column."""

    @property
    def merged(self) -> list[Range]:
        return self.cells.merged_cell_ranges if self.survey.merged is None else self.survey.merged


def read(path: Path, source: Source, request: Request, options: ReadOptions) -> Iterator[Batch]:
    try:
        with open_stream(path, to_seek=True) as file, CalamineWorkbook.from_filelike(file) as book:
            sheet = _choose(book, path, source, request, options.sheet)
    except CalamineError as error:
        raise InputError(f"{path} is damaged, locked, or not a workbook: {error}") from error
    source.name = _where(path, sheet.name)
    columns = select_stored(sheet.header, request, source)
    lines, cells = _body(sheet, set(columns.values()), source)
    source.percent_columns = frozenset(
        name
        for name, i in columns.items()
        if 0 < sum(type(v) in (int, float) for v in cells[i]) <= sheet.survey.percents[i]
    )
    arrays = {
        n: to_array(cells[i], common_type(map(cell_kind, cells[i]))) for n, i in columns.items()
    }
    batch = Batch(pa.table(arrays), source, line_of=lines.__getitem__)
    yield from batch.split(rows_per_batch(len(arrays)))


def _where(path: Path, sheet: str) -> str:
    return f"{path}, sheet {quoted(sheet)}"


def _choose(
    book: CalamineWorkbook, path: Path, source: Source, request: Request, named: str | None
) -> _Sheet:
    if named is not None and named not in book.sheet_names:
        listed = ", ".join(map(quoted, book.sheet_names))
        raise InputError(f"{path} has no sheet {quoted(named)}. It has {listed}.")
    visible = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
    fitting: list[_Sheet] = []
    faults: list[tuple[float, str]] = []  # with the share of the wanted names that each may have
    for name in visible if named is None else [named]:
        share = 0.99
        try:
            sheet = _open(book, path, name, request)
            share = sheet.n_found / max(len(set(request.names)), 1) if sheet.header else -1
            if not sheet.header:
                raise InputError(f"{_where(path, name)} is empty: it has not even a header.")
            select_stored(sheet.header, request, replace(source, name=_where(path, name)))
            fitting.append(sheet)
        except InputError as error:
            fault = str(error)
            if share == 0:
                fault += f" Is there a header in its first {MAX_TITLE_ROWS + 1} rows?"
            faults.append((share, fault))
    if not fitting:
        hidden = [quoted(name) for name in book.sheet_names if name not in visible and not named]
        note = f" Hidden sheets ({', '.join(hidden)}) are read only if {opt.sheet} names one."
        _, fault = max(faults, key=lambda entry: entry[0], default=(0, f"{path} shows no sheet."))
        raise InputError(fault + note if hidden else fault)
    fitting = [sheet for sheet in fitting if sheet.is_first_full_row] or fitting
    if len(fitting) > 1:
        raise InputError(
            f"{path}: sheets {' and '.join(quoted(sheet.name) for sheet in fitting)} each have "
            f"the columns. Name one with {opt.sheet}."
        )
    for share, fault in faults:
        if share >= 0.99:
            logger.warning("Reading sheet %s, and not %s", quoted(fitting[0].name), fault)
    return fitting[0]


def _open(book: CalamineWorkbook, path: Path, name: str, request: Request) -> _Sheet:
    try:
        with open_stream(path, to_seek=True) as file:
            survey = survey_sheet(file, name)
        n_cells = survey.n_rows * survey.n_columns
        if n_cells > MAX_EMPTY_CELLS + _MOST_EMPTY_PER_FILLED * survey.n_filled:
            raise InputError(
                f"{_where(path, name)} reaches row {survey.n_rows:,} and column "
                f"{survey.n_columns:,} with only {survey.n_filled:,} cells filled, which is past "
                "the limit. Delete the stray cells far from the table, or save it as CSV."
            )
        cells = book.get_sheet_by_name(name, load_merged_cells=survey.merged is None)
    except InputError:
        raise
    except (CalamineError, ExpatError, KeyError, ValueError, *READ_ERRORS) as error:
        raise InputError(f"{_where(path, name)} is damaged: {error}") from error
    tops = [list(map(_name, row)) for row in islice(_rows(cells), MAX_TITLE_ROWS + 1)] or [[]]
    best, plain = (
        max(range(len(tops)), key=[header_score(row, names) for row in tops].__getitem__)
        for names in (request.names, ())
    )
    n_found = header_score(tops[best], request.names)[0]
    return _Sheet(name, cells, survey, tops[best], best + 1, n_found, best == plain)


def _rows(cells: CalamineSheet) -> Iterator[list[Any]]:
    """Return the rows from cell A1. calamine leaves out empty leading columns, but not rows."""
    if cells.start is None:
        return iter(())
    margin = [""] * cells.start[1]
    return (margin + row for row in cells.iter_rows())


def _body(
    sheet: _Sheet, positions: set[int], source: Source
) -> tuple[list[int], dict[int, list[Any]]]:
    """Return the line numbers of the rows that are not empty, and their cells at `positions`."""
    lines: list[int] = []
    columns: dict[int, list[Any]] = {i: [] for i in positions}
    names = {spelling for name in sheet.header if name for spelling in (name, name.upper())}
    # Alone in its row, a cell that is merged across columns is a heading or a footnote.
    banners = {top + 1 for (top, left), (_, right) in sheet.merged if right > left}
    for line, row in islice(enumerate(_rows(sheet.cells), start=1), sheet.header_line, None):
        n_filled = len(row) - row.count("")
        if not n_filled or (n_filled == 1 and line in banners):
            source.empty_rows += 1
            continue
        if not names.isdisjoint(row):
            refuse_repeated_header(
                list(map(_name, row)), sheet.header, f"{source.name}, line {line}"
            )
        lines.append(line)
        for i, column in columns.items():
            column.append(_value(row[i]))
    _fill_merged(columns, lines, sheet)
    return lines, columns


def _fill_merged(columns: dict[int, list[Any]], lines: list[int], sheet: _Sheet) -> None:
    """Fill each merged range below the header from its first cell, which alone holds the value."""
    by_top: dict[int, list[Range]] = {}
    for span in sheet.merged:
        if span[0][0] >= sheet.header_line:
            by_top.setdefault(span[0][0], []).append(span)
    for top, row in enumerate(_rows(sheet.cells) if by_top else ()):
        for (_, left), (bottom, right) in by_top.get(top, ()):
            start, end = bisect_left(lines, top + 1), bisect_right(lines, bottom + 1)
            for i in columns.keys() & range(left, min(right + 1, len(row))):
                columns[i][start:end] = [_value(row[left])] * (end - start)


def _name(cell: Any) -> str:
    return "" if cell == "" else str(_value(cell))


def _value(cell: Any) -> Any:
    """Return a cell with a whole float as an int, and empty text as None.

    Excel stores every number as a float, and calamine gives an empty cell as empty text.
    """
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e15:
        return int(cell)
    return None if cell == "" else cell
