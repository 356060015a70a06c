"""Delimited text that is not CSV as RFC 4180 has it: mended if that is safe, or else named."""

import re
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from xf_runtime._base import MAX_TITLE_ROWS, opt

BACKSLASH_ESCAPES = (
    "Quotes or separators are escaped with a backslash, which is not read. Save the file with "
    "quoted cells and doubled quotes (in Spark, set the option escape to '\"'), or as Parquet."
)
_ALIGNED = "Its columns are aligned with runs of spaces. Save it with a comma or tab between cells."


def is_plainly_quoted(text: str, delimiter: str) -> bool:
    """Return whether every quote in the text encloses a cell of one line."""
    return '"' not in text or _has_only_cells(text, delimiter, r'[^"\r\n]|""')


def has_backslash_escapes(text: str, delimiter: str) -> bool:
    """Return whether the text's quotes pair up only if a backslash escapes them."""
    return (
        '\\"' in text
        and _has_only_cells(text, delimiter, r'[^"\\]|\\.')
        and not _has_only_cells(text, delimiter, r'[^"]|""')
    )


def _has_only_cells(text: str, delimiter: str, quoted_character: str) -> bool:
    """Return whether the text is all well-formed cells, given what a quoted cell may hold.

    Arrow does the matching because, unlike `re`, it lets other threads run.
    """
    boundary = rf"\x{ord(delimiter):02x}\r\n"
    cell = rf'(?:"(?:{quoted_character})*"|[^"{boundary}]*)'
    content = pa.scalar(text.encode(), pa.binary())
    return bool(pc.match_substring_regex(content, rf"^{cell}(?:[{boundary}]{cell})*$").as_py())


def without_padding(text: str, delimiter: str) -> str:
    """Return the text without the spaces round quoted cells, as in `1, "Oslo, Norway" ,2`."""
    if delimiter == " " or not (' "' in text or '" ' in text):
        return text
    boundary = re.escape(delimiter) + r"\r\n"
    # Matching the cells with no padding too keeps the search out of their insides.
    cell = r'"[^"]*+(?:""[^"]*+)*+(?:"|\Z)'
    return re.sub(rf"(?<![^{boundary}]) *+({cell}) *+(?![^{boundary}])", r"\1", text)


def why_ragged(rows: Sequence[list[str]], row: list[str], width: int, delimiter: str) -> str:
    """Return the likely reason that `row`, one of `rows`, does not have `width` cells."""
    if delimiter == " " and "" in row:
        return _ALIGNED
    if len(row) < width:
        if any(cell.endswith("\\") for cell in row):
            return BACKSLASH_ESCAPES
        return "The row is short, or the file is truncated."
    if any(cell.endswith("\\") for cell in row[:-1]):
        return BACKSLASH_ESCAPES
    is_every_row = all(len(other) == width + 1 for other in rows)
    if is_every_row and not any(other[-1].strip() for other in rows):
        return (
            f"Each row ends with a trailing {delimiter!r}. Add one to the header, or remove them."
        )
    if is_every_row and len({other[0] for other in rows}) == len(rows) > 1:
        return (
            "Every row has one more. If they start with row names or an index, as R writes them, "
            "give that first column a name in the header."
        )
    return f"Put quotes around any cell that holds {delimiter!r}."


def why_no_header(head: str, header: Sequence[str], names: Sequence[str]) -> str:
    """Return the likely reason that none of `names` is in `header`, or "" if none shows.

    `header` is the best candidate in `head`, the start of the file.
    """
    if re.search(r"(?im)^@relation\b", head) and re.search(r"(?im)^@attribute\b", head):
        return "It is an ARFF file, which is not read. Save it as CSV."
    if re.match(r'\s*(?:\[\s*)?\{\s*"', head):
        return "It holds JSON. Save it as JSON Lines, in a file named *.jsonl."
    wanted = {name.casefold() for name in names}
    lines = head.casefold().splitlines()
    for number, line in enumerate(lines[: 100 * MAX_TITLE_ROWS], start=1):
        if number <= MAX_TITLE_ROWS + 1:
            if len(header) == 1 and wanted <= set(line.split()):
                if "  " in line:
                    return _ALIGNED
                return f"For cells between spaces, pass {opt.delimiter} ' '."
        elif wanted <= {cell.strip(' "') for cell in re.split("[,;\t|]", line)}:
            return (
                f"Its header is on line {number}, past the limit of {MAX_TITLE_ROWS} title lines "
                "above it. Remove them."
            )
    if any(re.fullmatch(r"\s*[+-]?\d*[.,]?\d+\s*", cell) for cell in header):
        return (
            "That looks like a row of data. If the file has no header, add a line of column names."
        )
    return f"Is there a header in its first {MAX_TITLE_ROWS + 1} lines?" if len(names) > 1 else ""
