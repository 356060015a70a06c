"""A cell means what it meant in training, whatever its neighbours are."""

import datetime
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import support
from xf_runtime import InputError
from xf_runtime._features.table import judge
from xf_runtime._schema.encoder import Encoder
from xf_runtime._tables.batch import Batch, Source
from xf_runtime._tables.pandas_types import pandas_types_as_text

N, NAN = 200, np.nan
RANDOM = np.random.default_rng(0)
AMOUNTS, Y = RANDOM.uniform(1, 9_000, N).round(2), RANDOM.normal(size=N)
GROUPED = [f"{amount:,.2f}" for amount in AMOUNTS]
GERMAN = [text.translate(str.maketrans(",.", ".,")) for text in GROUPED]


def schema_of(columns, **settings):
    return support.load(pa.table({**columns, "y": Y}), **settings).dataset.schema


def encode(schema, columns, source=None, on_bad_value="error"):
    batch = Batch(pa.table(columns), source or Source("rows"))
    return Encoder(schema, on_bad_value).encode(batch)[0]


def values(schema, cells, source=None):
    """Of the one column, x."""
    rows = encode(schema, {"x": cells}, source)
    return rows.numbers[:, 0].astype(np.float64) + schema.columns[0].origin


def file(**conventions):
    return Source("today.csv", is_whole=True, **conventions)


@pytest.fixture(scope="module")
def prices():
    return schema_of({"price": GROUPED, "size": [f"{a:.1f}" for a in AMOUNTS / 999]})


def test_a_comma_in_another_row_does_not_change_a_price(prices):
    rows = {"price": ["7,500", "12"], "size": ["1", "2,5"]}
    found = encode(prices, rows, on_bad_value="missing").numbers
    np.testing.assert_array_equal(found, [[7500, 1], [12, NAN]])
    with pytest.raises(InputError, match=r'row 2, column "size".*`decimal`'):
        encode(prices, rows)
    with pytest.raises(InputError, match='"7,500" may have a decimal mark or a thousands'):
        encode(prices, rows, file())
    for source in (Source("rows", decimal=","), file(semicolons=True)):
        assert encode(prices, rows, source).numbers.tolist() == [[7.5, 1], [12, 2.5]]


CELL = st.sampled_from(["7,500", "7.500", "2,5", "2.5", "1.234,5", "1,234.5", "12", "", "x", "-"])
SCHEMAS = [schema_of({"a": cells, "b": cells}) for cells in (GROUPED, GERMAN, AMOUNTS)]


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.sampled_from(SCHEMAS), st.lists(st.tuples(CELL, CELL), min_size=2, max_size=4))
def test_no_neighbour_changes_a_number(schema, rows):
    found = []
    for some in (rows[:1], rows, rows[:1] + rows[:0:-1], rows[:2]):
        with suppress(InputError):  # a cell that could mean two things
            columns = dict(zip("ab", zip(*some, strict=True), strict=True))
            found.append(encode(schema, columns, on_bad_value="missing").numbers[0])
    for other in found[1:]:
        np.testing.assert_array_equal(other, found[0])


@pytest.mark.parametrize(
    ("first", "later", "complaint"),
    [("2,5", "2.5", "lacks the decimal mark"), ("1.234", "2,5", "is not the training file's")],
)
def test_a_file_cannot_change_its_mark_midway(first, later, complaint):
    schema, source = schema_of({"x": AMOUNTS}), file()
    encode(schema, {"x": [first]}, source)
    with pytest.raises(InputError, match=complaint):
        encode(schema, {"x": [later]}, source, "missing")


def test_each_column_keeps_its_own_mark():
    schema = schema_of({"a": GROUPED, "b": GERMAN})
    assert encode(schema, {"a": ["7,500"], "b": ["7,500"]}).numbers.tolist() == [[7500, 7.5]]


def test_a_float_among_text_has_no_decimal_mark():
    cells = support.memory.to_column([2.125, "", "7,5", -1e-3, -9.0])
    found = values(schema_of({"x": GERMAN}, missing=["-9"]), cells)
    np.testing.assert_array_equal(found, np.float32([2.125, NAN, 7.5, -1e-3, NAN]))
    typed = support.memory.to_column(["50,5", *AMOUNTS[1:].tolist()])
    assert values(schema_of({"x": typed}), typed)[:2].tolist() == [50.5, np.float32(AMOUNTS[1])]


def test_a_percentage_as_a_level_matches_its_fraction():
    schema = schema_of({"x": ["5.0%", "12.5%"] * (N // 2)}, categorical=["x"])
    assert encode(schema, {"x": [0.125, 0.05, 5.0]}).codes[:, 0].tolist() == [2, 3, 1]


DAYS = np.datetime64("1945-01-01") + RANDOM.integers(0, 20_000, N)


def unix(day):
    return np.datetime64(day, "s").astype(float)


def test_only_a_file_settles_whether_the_day_comes_first():
    schema, cells = schema_of({"x": DAYS}), ["01/02/1980", "13/02/1980"]
    with pytest.raises(InputError, match=r"row 1.*day or month first"):
        values(schema, cells)
    assert values(schema, cells, file())[0] == pytest.approx(unix("1980-02-01"), abs=64)
    assert len(set(values(schema, ["13/02/1980", "02/13/1980"]))) == 1


@pytest.mark.parametrize(("cell", "pattern"), [("15-Mar-50", None), ("50|03|15", "%y|%m|%d")])
def test_a_two_digit_year_is_near_the_training_range(cell, pattern):
    found = values(schema_of({"x": DAYS}), [cell], Source("rows", date_format=pattern))
    assert found[0] == pytest.approx(unix("1950-03-15"), abs=64)


def test_two_digit_years_in_training_are_kept_together():
    cells = [day.strftime("%d-%b-%y") for day in DAYS.tolist()]
    expected = DAYS.astype("datetime64[s]").astype(np.float64)
    np.testing.assert_allclose(values(schema_of({"x": cells}), cells), expected, rtol=0, atol=200)


@pytest.mark.parametrize("pattern", ["%y-%m-%d", "%Y-%m", "%b-%y", "%B %Y", "%Y%m%dT%H%M", "%m/%Y"])
def test_dates_in_other_spellings_ask_for_their_pattern(pattern, caplog):
    cells = [day.strftime(pattern) for day in DAYS.tolist()]
    schema_of({"x": cells, "z": AMOUNTS})
    assert "pass `date_format`" in caplog.text
    batch = Batch(pa.table({"x": cells}), file(date_format=pattern))
    assert judge("x", [batch], None, strict=True).kind == "date"


@pytest.mark.parametrize(
    "cells", [["1.2.3", "10.0.1"], ["10.0.0.1", "10.1.20.30"], ["0-10", "11-20"]]
)
def test_versions_addresses_and_bands_are_not_dates(cells, caplog):
    assert schema_of({"x": cells * (N // 2)}).columns[0].kind == "category"
    assert not caplog.text


def test_durations_as_they_are_written():
    waits = pd.Series(pd.to_timedelta(RANDOM.integers(-(10**8), 10**9, N), "ms"))
    schema, expected = schema_of({"x": waits}), waits.dt.total_seconds()
    for cells in (
        waits,
        waits.astype(str),
        map(str, waits.array.to_pytimedelta()),
        waits.map(pd.Timedelta.isoformat),
    ):
        np.testing.assert_allclose(values(schema, list(cells)), expected, rtol=1e-6)
    assert values(schema, ["26:00:01", "-0:01:00", "3 days"]).tolist() == [93_601, -60, 259_200]
    assert schema_of({"x": waits.astype(str)}).columns == schema.columns


@pytest.mark.parametrize(
    "frequency", ["Y", "Q", "Q-MAR", "M", "W", "W-WED", "W-MON", "D", "h", "min", "s"]
)
def test_periods_and_intervals_are_what_pandas_writes(frequency):
    frame = pd.DataFrame(
        {
            "period": pd.period_range("1969-12-25", periods=9, freq=frequency),
            "cut": pd.cut(AMOUNTS[:9], 3),
            "waits": pd.cut(
                pd.to_timedelta(AMOUNTS[:9].round(), "h").as_unit("us"),
                pd.to_timedelta([0, 30, 9_000], "h"),
            ),
            "interval": pd.interval_range(0, 9, closed="left"),
        }
    )
    assert pandas_types_as_text(pa.table(frame)).to_pydict() == frame.astype(str).to_dict("list")


def test_a_level_from_pd_cut_matches_its_csv():
    bands = pd.Series(pd.cut(AMOUNTS, 4))
    schema = schema_of({"x": bands})
    typed, text = (encode(schema, {"x": cells}).codes for cells in (bands, bands.astype(str)))
    assert typed.min() == 2
    np.testing.assert_array_equal(typed, text)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (
            [" $ 1,234.50 ", " $ (12.00)", "($12.00)", " $ -   ", "-", "- $3"],
            [1234.5, -12, -12, 0, 0, -3],
        ),
        (
            [" 1,234.50 ", "( 12.00 )", "(.50)", "12.00-", " -   ", "\N{EN DASH}3"],
            [1234.5, -12, -0.5, -12, 0, -3],
        ),
        (["1.234,50 €", "- 12,00 €", " -   € ", "(2,50) €"], [1234.5, -12, 0, -2.5]),
        (["CHF 1'234.50", "CHF -2.50", "CHF 0.00"], [1234.5, -2.5, 0]),
        (["12,34,567.50", "1,000", r"\N"], [1234567.5, 1000, NAN]),
    ],
)
def test_amounts_as_accountants_write_them(cells, expected):
    schema = schema_of({"x": (cells * N)[:N]})
    np.testing.assert_array_equal(values(schema, cells), expected)


def test_a_bare_dash_is_zero_only_in_accounts():
    with pytest.raises(InputError, match=r'"-" is not a number.*`missing`'):
        schema_of({"x": ["-", *GROUPED[1:]]})


@pytest.mark.parametrize(
    ("sentinel", "trained", "scored"),
    [
        ("-200", AMOUNTS, [[-200], [-200.0], ["-200.00"], ["-200,0"]]),
        ("-9,999.00", AMOUNTS, [[-9999], ["-9.999,0"]]),
        ("x=-99.9", AMOUNTS, [np.float32([-99.9]), ["-99.90"]]),
        ("n.d.", ["N.D.", *GROUPED[1:]], [["n.d."]]),
        (
            "9999-12-31",
            DAYS,
            [["9999-12-31 00:00:00"], ["31/12/9999"], [datetime.date(9999, 12, 31)]],
        ),
    ],
)
def test_a_sentinel_is_a_gap_in_any_type(sentinel, trained, scored):
    schema = schema_of({"x": trained}, missing=[sentinel])
    for cells in scored:
        assert np.isnan(encode(schema, {"x": cells}).numbers).all()


def test_a_sentinel_is_a_gap_in_training_and_only_in_its_column():
    cells = np.where(np.arange(N) % 4, AMOUNTS, -200)
    table = pa.table({"x": cells, "z": cells, "y": np.where(np.arange(N), Y, -1)})
    dataset = support.load(table, missing=["x=-200", "y=-1"]).dataset
    assert len(dataset) == N - 1
    assert np.isnan(dataset.rows.numbers).sum(axis=0).tolist() == [N // 4 - 1, 0]
    with pytest.raises(InputError, match='missing column "w"'):
        support.load(table, missing=["w=1"])


def test_na_beside_blanks(caplog):
    regions = {"x": ["NA", "EU", "", "null"] * (N // 4)}
    assert schema_of(regions).columns[0].levels == ("EU",)
    assert 'both blanks and "NA"' in caplog.text
    schema = schema_of(regions, categorical=["x"])
    assert encode(schema, regions).codes[:4, 0].tolist() == [3, 2, 0, 0]


@pytest.mark.parametrize(
    ("usual", "odd", "kind"),
    [
        ([f"{i % 977}" for i in range(5_000)], "05", "number"),
        ([f"{i}" for i in range(0, 6_000, 10)], "05", "number"),
        ([f"{i % 5}" for i in range(5_000)], "five", "number"),
        ([f"{i % 24}:30" for i in range(5_000)], "noon", "time"),
        ([f"{i % 90:02d}134" for i in range(5_000)], "12345", "category"),
    ],
)
def test_one_odd_cell_does_not_change_a_kind(usual, odd, kind):
    batch = Batch(pa.table({"x": [odd, *usual]}), file())
    assert judge("x", [batch], None, strict=False).kind == kind


@pytest.mark.parametrize(
    ("cells", "is_kept"),
    [
        (np.arange(N) + 7_001, False),
        (RANDOM.permutation(250)[:N] + 500, False),
        (RANDOM.integers(0, N, N), True),
        (RANDOM.permutation(50 * N)[:N], True),
    ],
)
def test_a_running_number_is_left_out_under_any_name(cells, is_kept):
    assert ("Laufende" in schema_of({"Laufende": cells, "x": AMOUNTS}).names) == is_kept
