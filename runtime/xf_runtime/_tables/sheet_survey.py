"""What calamine does not tell of a sheet, read from the workbook's XML.

It gives no number formats, and it allocates every cell up to a sheet's last before it can be asked
how far that is. The older binary formats have no XML, and get an empty survey.
"""

import re
import zipfile
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import PurePosixPath
from typing import BinaryIO
from xml.parsers import expat

Range = tuple[tuple[int, int], tuple[int, int]]
"""The first and last cell, each as a row and a column from 0."""
_Attributes = dict[str, str]

_PERCENT_FORMATS = ("9", "10")  # built in


@dataclass
class Survey:
    n_rows: int = 0
    n_columns: int = 0
    n_filled: int = 0
    percents: Counter[int] = field(default_factory=Counter)
    """For each column, how many of its numbers are shown as percentages."""
    merged: list[Range] | None = None
    """The merged ranges of an OpenDocument sheet. calamine gives those of the other formats."""

    def add(self, row: int, column: int, height: int, width: int, is_percent: bool) -> None:
        self.n_rows = max(self.n_rows, row + height)
        self.n_columns = max(self.n_columns, column + width)
        self.n_filled += height * width
        if is_percent:
            self.percents.update(dict.fromkeys(range(column, column + min(width, 2**14)), height))


def survey_sheet(file: BinaryIO, sheet: str) -> Survey:
    if not zipfile.is_zipfile(file):
        return Survey()
    with zipfile.ZipFile(file) as book:
        if "content.xml" in book.namelist():
            return _survey_ods(book, sheet)
        return _survey_xlsx(book, sheet) if "xl/workbook.xml" in book.namelist() else Survey()


def _scan(book: zipfile.ZipFile, part: str, visit: Callable[[str, _Attributes], None]) -> None:
    """Call `visit` with each element's name, less its prefix, and attributes."""
    parser = expat.ParserCreate()
    parser.StartElementHandler = lambda tag, found: visit(tag.rpartition(":")[2], found)
    for name in book.namelist():
        if name.lower() == part.lower():
            with book.open(name) as stream:
                parser.ParseFile(stream)
            return


def _elements(book: zipfile.ZipFile, part: str) -> list[tuple[str, _Attributes]]:
    found: list[tuple[str, _Attributes]] = []
    _scan(book, part, lambda tag, attributes: found.append((tag, attributes)))
    return found


def _percent_styles(book: zipfile.ZipFile) -> set[str]:
    formats = set(_PERCENT_FORMATS)
    styles = []
    section = ""
    for tag, found in _elements(book, "xl/styles.xml"):
        if tag in ("numFmts", "cellStyleXfs", "cellXfs", "dxfs"):
            section = tag
        elif (section, tag) == ("numFmts", "numFmt"):
            if "%" in re.sub(r'"[^"]*"|[\\_*].', "", found["formatCode"]):  # not as a mere letter
                formats.add(found["numFmtId"])
        elif (section, tag) == ("cellXfs", "xf"):
            styles.append(found.get("numFmtId"))
    return {str(i) for i, number in enumerate(styles) if number in formats}


def _sheet_part(book: zipfile.ZipFile, sheet: str) -> str:
    links = _elements(book, "xl/_rels/workbook.xml.rels")
    targets = {found["Id"]: found["Target"] for tag, found in links if tag == "Relationship"}
    sheets = {f["name"]: f for tag, f in _elements(book, "xl/workbook.xml") if tag == "sheet"}
    link = {key.rpartition(":")[2]: value for key, value in sheets[sheet].items()}["id"]
    return str(PurePosixPath("/xl", targets[link])).lstrip("/")


@cache
def _column_number(letters: str) -> int:
    return sum((ord(letter) - 64) * 26**i for i, letter in enumerate(letters[::-1].upper())) - 1


def _survey_xlsx(book: zipfile.ZipFile, sheet: str) -> Survey:
    survey = Survey()
    percent_styles = _percent_styles(book)
    row = column = -1
    cell = _Attributes()

    def visit(tag: str, found: _Attributes) -> None:
        nonlocal row, column, cell
        if tag == "c":
            cell = found
            place = found.get("r", "")
            letters = place.rstrip("0123456789")
            column = _column_number(letters[:4]) if letters else column + 1
            row = int(place[len(letters) :]) - 1 if letters else row
        elif tag in ("v", "is"):
            is_percent = cell.get("s", "0") in percent_styles and cell.get("t", "n") == "n"
            survey.add(row, column, 1, 1, is_percent)
        elif tag == "row":
            row, column = int(found.get("r", row + 2)) - 1, -1

    _scan(book, _sheet_part(book, sheet), visit)
    return survey


def _survey_ods(book: zipfile.ZipFile, sheet: str) -> Survey:
    merged: list[Range] = []
    survey = Survey(merged=merged)
    is_inside = False
    row = column = height = 0

    def visit(tag: str, found: _Attributes) -> None:
        nonlocal is_inside, row, column, height
        if tag == "table":
            is_inside = found.get("table:name") == sheet
        elif is_inside and tag == "table-row":
            row, column = row + height, 0
            height = int(found.get("table:number-rows-repeated", 1))
        elif is_inside and tag.endswith("table-cell"):
            width = int(found.get("table:number-columns-repeated", 1))
            if kind := found.get("office:value-type"):
                survey.add(row, column, height, width, kind == "percentage")
                down = int(found.get("table:number-rows-spanned", 1)) - 1
                across = int(found.get("table:number-columns-spanned", 1)) - 1
                if down or across:
                    merged.append(((row, column), (row + down, column + across)))
            column += width

    _scan(book, "content.xml", visit)
    return survey
