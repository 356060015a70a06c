"""The kinds of column, and which of them a training column is."""

from collections.abc import Sequence
from itertools import chain

from xf_runtime._encoding.category import CategoryEncoder
from xf_runtime._encoding.cells import is_opaque
from xf_runtime._encoding.date import DateEncoder
from xf_runtime._encoding.duration import DurationEncoder
from xf_runtime._encoding.exposure import ExposureEncoder
from xf_runtime._encoding.free_text import TextEncoder
from xf_runtime._encoding.kind import ColumnEncoder, Verdict
from xf_runtime._encoding.number import NumberEncoder
from xf_runtime._encoding.time_of_day import TimeEncoder
from xf_runtime._tables import Batch

# A column is of the last kind that is declared, or else of the first that is apparent.
KINDS: dict[str, type[ColumnEncoder]] = {
    encoder.kind: encoder
    for encoder in (
        *(NumberEncoder, TimeEncoder, DurationEncoder, DateEncoder, CategoryEncoder),
        *(TextEncoder, ExposureEncoder),
    )
}


def judge(name: str, batches: Sequence[Batch], forced: str | None, *, strict: bool) -> Verdict:
    """What to do with a column, judged on all its cells. A `forced` kind stands."""
    if forced is not None:
        return KINDS[forced].judge(name, batches, is_forced=True, strict=strict)
    if any(is_opaque(batch.table[name]) for batch in batches):
        return Verdict(name, None, "holds lists, records or bytes")
    declared = (kind for kind in reversed(KINDS.values()) if kind.is_declared(name, batches))
    apparent = (kind for kind in KINDS.values() if kind.is_apparent(name, batches))
    return next(chain(declared, apparent)).judge(name, batches, is_forced=False, strict=strict)
