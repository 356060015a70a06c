"""Detection of the decimal mark of each column of a source.

Training learns the mark and freezes it. Rows that a program passes can only confirm that mark. A
file may show that it uses the other mark, which then holds for all the file's cells.
"""

from collections import Counter
from collections.abc import Sequence

from xf_runtime._base import InputError, opt
from xf_runtime._cells.cells import is_opaque, number_cells
from xf_runtime._cells.column import Column
from xf_runtime._cells.number_text import count_mark_votes, has_marks
from xf_runtime._cells.text import contains, is_text
from xf_runtime._tables import Batch, Source


def shown_mark(name: str, source: Source) -> str | None:
    return source.decimal or source.marks.get(name) or source.usual_mark


def learn_column_mark(batch: Batch, name: str) -> Counter[str]:
    """Set a column's mark from its cells, if they show one. Return the votes for each mark."""
    if batch.source.decimal or name in batch.source.marks:
        return Counter()
    if votes := count_mark_votes(number_cells(batch, name)):
        batch.source.marks[name] = _majority_mark(votes)
    return votes


def learn_marks(batches: Sequence[Batch], names: Sequence[str]) -> None:
    """Learn the marks of one training source. A column that shows none takes the usual one."""
    source = batches[0].source
    names = [name for name in names if not any(is_opaque(batch.table[name]) for batch in batches)]
    votes = sum(
        (learn_column_mark(batch, name) for batch in batches for name in names), Counter[str]()
    )
    if not votes:
        return
    source.usual_mark = usual = _majority_mark(votes)
    for name in set(names) - source.marks.keys():
        # Another column's "1,2" may be a list, so is too weak a reason to read 12.345 as 12345.
        arrays = (number_cells(batch, name) for batch in batches)
        if (
            usual == "."
            or source.semicolons
            or any(is_text(a) and contains(a, b",") for a in arrays)
        ):
            source.marks[name] = usual


def settle_marks(batch: Batch, columns: Sequence[Column]) -> None:
    """Decide the marks of a source that is being scored. Its batches must arrive in order."""
    source = batch.source
    columns = [column for column in columns if column.name not in source.marks]
    if source.decimal or not columns:
        return
    votes = {c.name: count_mark_votes(number_cells(batch, c.name)) for c in columns}
    if source.usual_mark is None:
        total = sum(votes.values(), Counter[str]())
        if not total:
            source.has_assumed_marks |= any(has_marks(number_cells(batch, c.name)) for c in columns)
            return
        if 2 * sum(votes[c.name][c.decimal] for c in columns) >= total.total():
            source.usual_mark = _majority_mark(total)
            source.marks |= {column.name: column.decimal for column in columns}
            return
        if not source.is_whole:
            return
        if source.has_assumed_marks:
            raise InputError(
                f"{source.name}: from row {batch.first_row + 1} on, its decimal mark is not the "
                f"training file's, by which the rows before were read. Pass {opt.decimal('.')} or "
                f"{opt.decimal} , to say which."
            )
        source.usual_mark = _majority_mark(total)
    usual = source.usual_mark
    for column in columns:
        is_shown = usual == "." or votes[column.name][usual] > 0
        # Where training wrote 7,500 for thousands, only a semicolon-separated file makes it 7.5.
        if (
            usual == column.decimal
            or (is_shown and not column.grouped)
            or (source.semicolons and usual == ",")
        ):
            source.marks[column.name] = usual


def _majority_mark(votes: Counter[str]) -> str:
    return "," if votes[","] > votes["."] else "."
