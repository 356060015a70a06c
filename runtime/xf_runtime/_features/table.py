"""The kinds of feature, and which kind a training column is."""

from collections.abc import Sequence
from itertools import chain

from xf_runtime._cells import is_cut_short, is_opaque
from xf_runtime._features.category import CategoryEncoder
from xf_runtime._features.column import ColumnEncoder, Verdict
from xf_runtime._features.cross import Cross
from xf_runtime._features.date import DateEncoder
from xf_runtime._features.derived import Derived
from xf_runtime._features.duration import DurationEncoder
from xf_runtime._features.feature import Generated
from xf_runtime._features.number import NumberEncoder
from xf_runtime._features.relative import Relative
from xf_runtime._features.required import ExposureEncoder, OffsetEncoder
from xf_runtime._features.text import TextEncoder
from xf_runtime._features.time_of_day import TimeEncoder
from xf_runtime._features.vector import VectorEncoder
from xf_runtime._tables import Batch

# A column is of the last kind that is declared, or else of the first that is apparent.
KINDS: dict[str, type[ColumnEncoder]] = {
    encoder.kind: encoder
    for encoder in (
        *(NumberEncoder, TimeEncoder, DurationEncoder, DateEncoder, CategoryEncoder),
        *(TextEncoder, ExposureEncoder, OffsetEncoder, VectorEncoder),
    )
}
# The kinds of generated feature in their order, by the key of their list in a card's schema.
GENERATED: dict[str, type[Generated]] = {
    "derived": Derived,
    "relatives": Relative,
    "crosses": Cross,
}


def judge(name: str, batches: Sequence[Batch], forced: str | None, *, strict: bool) -> Verdict:
    """Decide how to encode a column, from all its cells. A `forced` kind is always used."""
    if forced is not None:
        return KINDS[forced].judge(name, batches, is_forced=True, strict=strict)
    is_nested = any(is_opaque(batch.table[name]) for batch in batches)
    if is_nested and not VectorEncoder.is_declared(name, batches):
        return Verdict(name, None, "holds lists, records or bytes")
    if not is_nested and is_cut_short(batches[0], name):
        return Verdict(name, None, 'vectors that NumPy cut short with "..."; save them as Parquet')
    declared = (kind for kind in reversed(KINDS.values()) if kind.is_declared(name, batches))
    apparent = (kind for kind in KINDS.values() if kind.is_apparent(name, batches))
    return next(chain(declared, apparent)).judge(name, batches, is_forced=False, strict=strict)
