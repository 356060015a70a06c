"""Reading cells as people and programs write them: numbers, dates, levels and words."""

from xf_runtime._cells.cells import (
    CELLS_SAMPLED,
    ODD_SHARE,
    CellError,
    column_array,
    is_opaque,
    naming_the_cell,
    number_cells,
    refuse_first,
)
from xf_runtime._cells.column import Column, years_of
from xf_runtime._cells.date_text import (
    LIKE_A_DATE,
    PARTS,
    is_date,
    parse_dates,
    parse_times,
    split_dates,
)
from xf_runtime._cells.decimal_marks import learn_column_mark, learn_marks, settle_marks, shown_mark
from xf_runtime._cells.levels import Vocabulary, as_text, canonical, loose_form
from xf_runtime._cells.number_text import parse_numbers
from xf_runtime._cells.numbers import (
    finite_numbers,
    frozen_numbers,
    given_weights,
    holds_numbers,
    is_grouped,
    number_hint,
    number_spelling,
    stored_weights,
    text_arrays,
)
from xf_runtime._cells.sentinels import sentinel_instants, sentinel_numbers, without_sentinels
from xf_runtime._cells.terms import TERM_BITS, Terms, as_words, terms_of
from xf_runtime._cells.text import (
    MISSING_SPELLINGS,
    blank_missing,
    flags,
    group_numbers,
    is_text,
    matches,
    to_numpy,
    trim,
)
from xf_runtime._cells.units import units_of
from xf_runtime._cells.vectors import is_cut_short, is_number_list, read_lists
from xf_runtime._cells.zones import to_column_zone, with_clock
