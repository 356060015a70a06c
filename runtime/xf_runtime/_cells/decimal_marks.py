"""Which decimal mark each column of a source has.

Training learns it and freezes it. Rows that a program passes can only confirm it. A file may show
that it has the other mark, once and for all its cells.
"""

from collections import Counter
from collections.abc import Sequence

from xf_runtime._base import InputError, opt
from xf_runtime._cells.cells import is_opaque, number_cells
from xf_runtime._cells.column import Column
from xf_runtime._cells.number_text import has_marks, proofs_of_marks
from xf_runtime._cells.text import contains, is_text
from xf_runtime._tables import Batch, Source


def shown_mark(name: str, source: Source) -> str | None:
    return source.decimal or source.marks.get(name) or source.usual_mark


def learn_own_mark(batch: Batch, name: str) -> Counter[str]:
    """Settle a column by its own cells, if they show a mark. Returns their proofs."""
    if batch.source.decimal or name in batch.source.marks:
        return Counter()
    if proofs := proofs_of_marks(number_cells(batch, name)):
        batch.source.marks[name] = _commonest(proofs)
    return proofs


def learn_marks(batches: Sequence[Batch], names: Sequence[str]) -> None:
    """For one source to train on. A column that shows no mark takes that of the others."""
    source = batches[0].source
    names = [name for name in names if not any(is_opaque(batch.table[name]) for batch in batches)]
    proofs = sum(
        (learn_own_mark(batch, name) for batch in batches for name in names), Counter[str]()
    )
    if not proofs:
        return
    source.usual_mark = usual = _commonest(proofs)
    for name in set(names) - source.marks.keys():
        # Another column's "1,2" may be a list, which is too little to make 12.345 into 12345.
        arrays = (number_cells(batch, name) for batch in batches)
        if (
            usual == "."
            or source.semicolons
            or any(is_text(a) and contains(a, b",") for a in arrays)
        ):
            source.marks[name] = usual


def settle_marks(batch: Batch, columns: Sequence[Column]) -> None:
    """For a source to score, whose batches come here in order."""
    source = batch.source
    columns = [column for column in columns if column.name not in source.marks]
    if source.decimal or not columns:
        return
    proofs = {c.name: proofs_of_marks(number_cells(batch, c.name)) for c in columns}
    if source.usual_mark is None:
        total = sum(proofs.values(), Counter[str]())
        if not total:
            source.has_assumed_marks |= any(has_marks(number_cells(batch, c.name)) for c in columns)
            return
        if 2 * sum(proofs[c.name][c.decimal] for c in columns) >= total.total():
            source.usual_mark = _commonest(total)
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
        source.usual_mark = _commonest(total)
    usual = source.usual_mark
    for column in columns:
        is_shown = usual == "." or proofs[column.name][usual] > 0
        # Where training wrote 7,500 for thousands, it takes semicolons to make that 7.5.
        if (
            usual == column.decimal
            or (is_shown and not column.grouped)
            or (source.semicolons and usual == ",")
        ):
            source.marks[column.name] = usual


def _commonest(proofs: Counter[str]) -> str:
    return "," if proofs[","] > proofs["."] else "."
