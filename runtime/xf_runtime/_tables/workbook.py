"""Excel workbooks. The sheet and the row that best match the wanted columns are the header."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook

from xf_runtime._base import MAX_TITLE_ROWS, InputError, open_stream, quoted
from xf_runtime._tables.batch import Batch, ReadOptions, Request, Source, split_table
from xf_runtime._tables.header import header_score, select_columns
from xf_runtime._tables.objects import cell_kind, common_type, to_array


def read(path: Path, source: Source, request: Request, options: ReadOptions) -> Iterator[Batch]:
    header, numbered = _best_sheet(path, request)
    columns = select_columns(header, request, source.name)
    filled = [(line, row) for line, row in numbered if any(cell != "" for cell in row)]
    source.empty_rows = len(numbered) - len(filled)
    arrays = {}
    for name, position in columns.items():
        values = [_value(row[position]) for _, row in filled]
        arrays[name] = to_array(values, common_type(map(cell_kind, values)))
    lines = [line for line, _ in filled]
    for batch in split_table(pa.table(arrays), source):
        yield replace(batch, line_of=lines[batch.first_row :][: len(batch.table)].__getitem__)


def _best_sheet(path: Path, request: Request) -> tuple[list[str], list[tuple[int, list[Any]]]]:
    """The header, and the rows below it with the numbers that Excel shows beside them."""
    try:
        with open_stream(path) as file, CalamineWorkbook.from_filelike(file) as book:
            sheets = {name: book.get_sheet_by_name(name) for name in book.sheet_names}
            tops = {
                name: sheet.to_python(skip_empty_area=False, nrows=MAX_TITLE_ROWS + 1)
                for name, sheet in sheets.items()
            }
            found = [
                (header_score(header, request.names), -i, name, header)
                for name, rows in tops.items()
                for i, header in enumerate([_name(cell) for cell in row] for row in rows)
            ]
            if not found:
                raise InputError(f"{path} is empty: it has not even a header.")
            score, minus_index, best, header = max(found, key=lambda entry: entry[:2])
            rivals = sorted({name for other, _, name, _ in found if other == score})
            if len(rivals) > 1 and score[0] == len(set(request.names)):
                raise InputError(
                    f"{path}: sheets {' and '.join(map(quoted, rivals))} each have the columns. "
                    "Save the one you mean as a file of its own."
                )
            rows = sheets[best].to_python(skip_empty_area=False)
    except CalamineError as error:
        raise InputError(f"{path} is damaged, locked, or not a workbook: {error}") from error
    return header, list(enumerate(rows, start=1))[1 - minus_index :]


def _name(cell: Any) -> str:
    return "" if cell == "" else str(_value(cell))


def _value(cell: Any) -> Any:
    """Excel stores every number as a float, and calamine gives an empty cell as empty text."""
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e15:
        return int(cell)
    return None if cell == "" else cell
