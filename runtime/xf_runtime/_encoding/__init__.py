"""Each kind of column, from judging it to encoding it. Training and scoring both come here."""

from xf_runtime._encoding.bins import (
    count_codes,
    count_numbers,
    decile_edges,
    fold_tails,
    tally_codes,
    tally_numbers,
)
from xf_runtime._encoding.category import other_spellings
from xf_runtime._encoding.cells import CellError, column_array, naming_the_cell
from xf_runtime._encoding.date import varying_parts
from xf_runtime._encoding.date_text import PARTS, split_dates
from xf_runtime._encoding.decimal_marks import learn_marks, learn_own_mark, shown_mark
from xf_runtime._encoding.encoder import ON_BAD_VALUE, Encoder, class_of
from xf_runtime._encoding.free_text import LENGTH, Projection, is_mostly_unknown
from xf_runtime._encoding.given import (
    check_direction,
    check_for_loss,
    given_outputs,
    given_weights,
    stored_weights,
)
from xf_runtime._encoding.kind import Repairs, Verdict
from xf_runtime._encoding.kinds import KINDS, judge
from xf_runtime._encoding.levels import Vocabulary, as_text, canonical, loose_form
from xf_runtime._encoding.number import NumberEncoder, finite_numbers, holds_numbers
from xf_runtime._encoding.polarity import plain_positive, yes_or_no
from xf_runtime._encoding.sentinels import without_sentinels
from xf_runtime._encoding.terms import TERM_BITS, as_words, terms_of
from xf_runtime._encoding.text import (
    MISSING_SPELLINGS,
    blank_missing,
    flags,
    is_text,
    matches,
    to_numpy,
)
