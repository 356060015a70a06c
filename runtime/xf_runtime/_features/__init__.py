"""Each kind of feature: how it is recognised, made, counted and drawn. `table.py` lists them."""

from xf_runtime._features.column import ColumnEncoder, MeasureEncoder, Verdict
from xf_runtime._features.cross import RADIX, RADIXES, Cross, keys_of
from xf_runtime._features.derived import OPERATIONS, Derived
from xf_runtime._features.feature import COUNTS, Feature, FeatureEncoder, Generated, Repairs
from xf_runtime._features.histograms import (
    Histogram,
    count_codes,
    count_numbers,
    decile_edges,
    fold_tails,
    psi,
)
from xf_runtime._features.number import NumberEncoder
from xf_runtime._features.relative import Relative
from xf_runtime._features.table import GENERATED, KINDS, judge
from xf_runtime._features.text import LENGTH, Projection, is_mostly_unknown
from xf_runtime._features.vector import MOST_KEPT_WHOLE, VectorEncoder, with_projection
