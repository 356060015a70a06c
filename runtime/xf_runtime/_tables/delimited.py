"""CSV and its relatives. Every cell is read as text: types come from the model.

The file is cut into blocks of whole rows here, and Arrow parses each block. Arrow's own streaming
reader would read far ahead, accept a file that ends inside a quoted cell, and lose the line number.
"""

import csv
import io
import re
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from itertools import islice
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from xf_runtime._base import MAX_CELL_BYTES, MAX_ROW_BYTES, MAX_TITLE_ROWS, InputError, opt
from xf_runtime._tables.batch import Batch, ReadOptions, Request, Source
from xf_runtime._tables.dialects import (
    BACKSLASH_ESCAPES,
    has_backslash_escapes,
    is_plainly_quoted,
    why_no_header,
    why_ragged,
    without_padding,
)
from xf_runtime._tables.header import header_score, refuse_repeated_header, select_stored
from xf_runtime._tables.streams import open_text

_DELIMITERS = ",;\t|"
_BLOCK_CHARACTERS = 2**21
_CSV_LOCK = threading.Lock()


def read(path: Path, source: Source, request: Request, options: ReadOptions) -> Iterator[Batch]:
    with open_text(path, source.name, options.encoding) as file:
        head = (file.read(_BLOCK_CHARACTERS) + file.readline(MAX_ROW_BYTES)).removeprefix("\ufeff")
        if not head.strip():
            raise InputError(f"{source.name} is empty: it has not even a header.")
        if head[:200].count("\0") > len(head[:200]) // 3 and head[:200].strip("\0"):
            raise InputError(
                f"{source.name} is not {options.encoding} text. If it is UTF-16, pass "
                f"{opt.encoding} utf-16-le."
            )
        _refuse_nul(head, 1, source)
        delimiter, header, n_lines = _find_header(head, request, options.delimiter or _DELIMITERS)
        source.semicolons = delimiter == ";"
        try:
            columns = select_stored(header, request, source)
        except InputError as error:
            is_found = header_score(header, request.names)[0]
            cause = "" if is_found else why_no_header(head, header, request.names)
            raise InputError(f"{error} {cause}".rstrip()) from None
        lines = io.StringIO(head, newline="")
        pending = head[sum(map(len, islice(lines, n_lines))) :]
        del head, lines

        n_rows = 0
        for block in _blocks(file, _Block(pending, n_lines + 1, delimiter, header, source)):
            table = block.parse().select(list(columns.values())).rename_columns(list(columns))
            yield Batch(table, source, n_rows, block.line_of)
            n_rows += len(table)


def _find_header(head: str, request: Request, delimiters: str) -> tuple[str, list[str], int]:
    """Return the separator, the header's cells, and the number of lines up to the header's end."""
    lines = list(islice(io.StringIO(head, newline=""), MAX_TITLE_ROWS + 1))
    candidates = []
    for delimiter in delimiters:
        rows = _split_rows(lines, delimiter, skipinitialspace=delimiter != " ")
        candidates += [(delimiter, cells, last_line) for cells, last_line in rows]
    return max(candidates, key=lambda found: (header_score(found[1], request.names), -found[2]))


def _split_rows(
    lines: Iterable[str], delimiter: str, **dialect: Any
) -> list[tuple[list[str], int]]:
    """Return each row's cells and the number of its last line.

    The csv module's limit on a cell's size is global, so it is restored afterwards.
    """
    with _CSV_LOCK:
        previous = csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_ROW_BYTES))
        try:
            reader = csv.reader(lines, delimiter=delimiter, **dialect)
            return [(cells, reader.line_num) for cells in reader]
        finally:
            csv.field_size_limit(previous)


@dataclass(frozen=True)
class _Block:
    text: str
    first_line: int
    delimiter: str
    header: list[str]
    source: Source

    @property
    def width(self) -> int:
        return len(self.header)

    def parse(self) -> pa.Table:
        names = [str(i) for i in range(self.width)]
        content = self.text.encode() + b"\n"
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(content),
                pyarrow.csv.ReadOptions(
                    column_names=names, use_threads=False, block_size=len(content) + 1
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self.delimiter,
                    newlines_in_values=True,
                    invalid_row_handler=self._skip_if_blank,
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()),
                    null_values=[""],
                    strings_can_be_null=True,
                    check_utf8=False,
                ),
            )
        except pa.ArrowInvalid:
            self._refuse_ragged_row()
            raise
        self._refuse_repeated_header(table)
        # Spreadsheets save an empty row as separators alone. With one column, that is a gap.
        if self.width > 1 and all(column.null_count for column in table.columns):
            filled = table.filter(reduce(pc.or_, map(pc.is_valid, table.columns)))
            self.source.empty_rows += len(table) - len(filled)
            return filled
        if self.width == 1:  # where a blank line may have been meant as a gap
            self.source.empty_rows += len(re.findall(r"(?m)^\r?\n", self.text.rstrip()))
        return table

    def _skip_if_blank(self, row: pyarrow.csv.InvalidRow) -> str:
        return "error" if row.text.replace(self.delimiter, "").strip() else "skip"

    def _rows(self) -> Iterator[tuple[int, list[str]]]:
        """Yield the first line and the cells of each row that `parse` keeps or refuses."""
        line = self.first_line
        for cells, last_line in _split_rows(io.StringIO(self.text, newline=""), self.delimiter):
            fits = len(cells) == self.width
            if (fits and (self.width == 1 or any(cells))) or any(map(str.strip, cells)):
                yield line, cells
            line = self.first_line + last_line

    def line_of(self, row: int) -> int:
        return next(islice(self._rows(), row, None), (self.first_line,))[0]

    def _refuse_ragged_row(self) -> None:
        rows = dict(self._rows())
        for line, cells in rows.items():
            if len(cells) != self.width:
                cause = why_ragged(list(rows.values()), cells, self.width, self.delimiter)
                raise InputError(
                    f"{self.source.name}, line {line}: {len(cells)} cells, but the header has "
                    f"{self.width}. {cause}"
                )

    def _refuse_repeated_header(self, table: pa.Table) -> None:
        named = [i for i, name in enumerate(self.header) if name]
        last = pc.ascii_lower(pc.ascii_trim_whitespace(table.column(max(named, default=0))))
        suspects = pc.is_in(last, pc.ascii_lower(self.header))
        if pc.any(suspects).as_py():
            for line, cells in self._rows():
                refuse_repeated_header(cells, self.header, f"{self.source.name}, line {line}")


def _refuse_nul(text: str, first_line: int, source: Source) -> None:
    if (place := text.find("\0")) >= 0:
        raise InputError(
            f"{source.name}, line {first_line + _count_lines(text[:place])} holds a NUL character, "
            "as a crash or a padded export leaves. Remove it, or save the file again."
        )


def _blocks(file: IO[str], start: _Block) -> Iterator[_Block]:
    """Yield the rest of the file in blocks of whole rows: at least one, even if it is empty."""
    boundary = re.escape(start.delimiter) + r"\r\n"
    # A quote opens a cell only at the cell's start. Elsewhere, as in 5" disk, it is a character.
    quoted_cell = rf'(?<![^{boundary}])"[^"]*+(?:""[^"]*+)*+"'
    # A cell of several lines must end where its quote closes, or that quote was a stray one.
    one_line = quoted_cell.replace('[^"]', r'[^"\r\n]')
    whole_cell = rf"{one_line}|{quoted_cell}(?= *(?:[{boundary}]|\Z))"
    closed = re.compile(rf'(?:[^"]++|{whole_cell}|(?<=[^{boundary}])")*+')

    def end_of_closed(text: str) -> int:
        return closed.match(text).end()  # type: ignore[union-attr]  # it matches the empty text

    def is_stray(text: str) -> bool:
        return bool(re.compile(quoted_cell).match(text, end_of_closed(text)))

    text, line = start.text, start.first_line
    while True:
        if len(text) > MAX_ROW_BYTES and not text.endswith(("\n", "\r")):
            raise InputError(
                f"{start.source.name}, line {line + _count_lines(text)}: the row is past the limit "
                f"of {MAX_ROW_BYTES // 2**20} MiB ({MAX_CELL_BYTES // 2**20} MiB for a cell). "
                "Shorten or remove the long cells."
            )
        _refuse_nul(text, line, start.source)
        is_plain = is_plainly_quoted(text, start.delimiter)
        if not is_plain:
            text = without_padding(text, start.delimiter)
            if has_backslash_escapes(text, start.delimiter):
                line += _count_lines(text[: text.index('\\"')])
                raise InputError(f"{start.source.name}, line {line}: {BACKSLASH_ESCAPES}")
        # A block ends with a line. If that is inside a quoted cell, read on to the row's end.
        opened = len(text) if is_plain else end_of_closed(text)
        parts = [text]
        length = 0
        unclosed = opened < len(text)
        while unclosed:
            parts.append(file.readline(MAX_ROW_BYTES))
            length += len(parts[-1])
            is_first = len(parts) == 2
            if (
                not parts[-1]
                or length > MAX_ROW_BYTES
                or (is_first and is_stray(text))
                or is_stray('"\n' + parts[-1])
            ):
                raise InputError(
                    f"{start.source.name}, line {line + _count_lines(text[:opened])}: a quote "
                    "opens a cell and is never closed. Close it, or check that the file is not "
                    "truncated."
                )
            if '"' in parts[-1]:
                unclosed = end_of_closed('"' + parts[-1]) <= len(parts[-1])
        text = "".join(parts)
        yield replace(start, text=text, first_line=line)
        line += _count_lines(text)
        text = file.read(_BLOCK_CHARACTERS) + file.readline(MAX_ROW_BYTES)
        if not text:
            return


def _count_lines(text: str) -> int:
    return text.count("\n") or text.count("\r")
