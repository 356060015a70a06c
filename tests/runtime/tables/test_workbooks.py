import zipfile

import numpy as np
import openpyxl
import pyarrow as pa
import pytest

from tests import support
from xf_runtime import InputError
from xf_runtime._schema.encoder import Encoder
from xf_runtime._tables.batch import Batch, ReadOptions, Request, Source
from xf_runtime._tables.files import read_files
from xf_trainer._reading.loading import file_reader, read_table
from xf_trainer._settings.settings import Settings

ROWS = [["x", "y"], [1, 2], [3, 4]]
OTHER = [["x", "y", "note"], [5, 6, "old"]]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "book.xlsx"


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return book


def read(book, path, names=("x", "y"), **options):
    if book:
        book.save(path)
    (batch,) = read_files([path], Request(names), ReadOptions(**options))
    return batch


def test_a_hidden_sheet_is_read_only_by_name(path):
    book = workbook(Today=ROWS, Backup=OTHER)
    with pytest.raises(InputError, match=r'"Today" and "Backup" each have.*`sheet`'):
        read(book, path)
    book["Backup"].sheet_state = "hidden"
    assert read(book, path).table["x"].to_pylist() == [1, 3]
    assert read(book, path, sheet="Backup").table["x"].to_pylist() == [5]
    with pytest.raises(InputError, match=r'sheet "Today": missing column "note".*"Backup"'):
        read(book, path, ["note"])
    with pytest.raises(InputError, match=r'no sheet "Toady". It has "Today", "Backup"'):
        read(book, path, sheet="Toady")


def test_a_fault_in_another_sheet_does_no_harm(path):
    notes = [["column", "meaning"], ["y", "the target"]]
    book = workbook(
        Working=[["y", "y", "x"], [0, 0, 0]], Notes=notes, Stray=ROWS, Empty=[], Raw=ROWS
    )
    book["Stray"]["BZ1048576"] = 1
    assert (
        read(book, path, ["y"]).place(1, "y") == f'{path}, sheet "Raw", row 2 (line 3), column "y"'
    )
    with pytest.raises(InputError, match='sheet "Stray" reaches row 1,048,576 and column 78'):
        read(book, path, sheet="Stray")


def test_a_merged_value_fills_its_range(path):
    book = workbook(
        Sheet=[[], [None, "A title"], [None, "x", "y"], *([None, "a", i] for i in range(4))]
    )
    for cells in ("B2:C2", "B4:B6"):
        book.active.merge_cells(cells)
    book.active["B7"], book.active["B9"] = None, "Source: the shop"
    book.active.merge_cells("B9:C9")
    assert read(book, path).table.to_pydict() == {"x": ["a", "a", "a", None], "y": [0, 1, 2, 3]}


def test_a_repeated_header_is_named(path):
    with pytest.raises(InputError, match="line 4 repeats the header"):
        read(workbook(Sheet=ROWS + ROWS), path)


def test_percent_cells_are_their_csv(path):
    rates = np.arange(1, 41) / 200
    book = workbook(Sheet=[["x", "y"], *([rate, rate**2] for rate in rates)])
    for (cell,) in book.active["A2:A41"]:
        cell.number_format = "0.0%"
    sheet, csv = read(book, path), pa.table({"x": [f"{r:.1%}" for r in rates], "y": rates**2})
    from_sheet = read_table(file_reader([path], ReadOptions()), None, ["y"], Settings())
    for loaded, expected in ((from_sheet, rates), (support.load(csv), 100 * rates)):
        for batch in (sheet, Batch(csv, Source("csv"))):
            found = Encoder(loaded.dataset.schema).encode(batch)[0].numbers[:, 0]
            np.testing.assert_allclose(found, expected, rtol=1e-6)


def test_an_open_document_has_its_merged_and_percent_cells(tmp_path):
    def text(word, more=""):
        return (
            f'<table:table-cell office:value-type="string" {more}>'
            f"<text:p>{word}</text:p></table:table-cell>"
        )

    share = '<table:table-cell office:value-type="percentage" office:value="0.25"/>'
    rows = [text("x") + text("y"), text("a", 'table:number-rows-spanned="2"') + share]
    rows.append("<table:covered-table-cell/>" + share)
    body = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    with zipfile.ZipFile(path := tmp_path / "book.ods", "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest/>")
        book.writestr(
            "content.xml", f'<body><table:table table:name="S">{body}</table:table></body>'
        )
    batch = read(None, path)
    assert batch.table.to_pydict() == {"x": ["a", "a"], "y": [0.25, 0.25]}
    assert batch.source.percent_columns == {"y"}
