import datetime
import decimal
import time

import numpy as np
import pyarrow as pa
import pytest

from xf_runtime import InputError
from xf_runtime._cells.column import Column
from xf_runtime._schema.encoder import Encoder
from xf_runtime._schema.schema import Schema
from xf_runtime._tables.batch import Batch, Source
from xf_runtime._tasks.value import Value

NAN, LARGEST = np.nan, float(np.finfo(np.float32).max)
MISSING, UNSEEN = 0, 1
NOON = datetime.datetime(2024, 3, 15, 12, tzinfo=datetime.UTC)


def encode(column, values, on_bad_value="error", **source):
    encoder = Encoder(Schema((column,), Value("y")), on_bad_value)
    return encoder.encode(
        Batch(pa.table({"x": values}), Source("orders.csv", is_whole=True, **source))
    )


def numbers(values, **options):
    return encode(Column("x", "number"), values, **options)[0].numbers[:, 0]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["1.5", " 2 ", "+3", "-4e2", ".5", "6."], [1.5, 2, 3, -400, 0.5, 6]),
        (["", " ", "NA", "N/A", "null", "NaN", "?", "None", None], [NAN] * 9),
        (["1,5", "1.234,5", "\N{MINUS SIGN}2"], [1.5, 1234.5, -2]),
        (["1,234.5", "1,234", "1 234"], [1234.5, 1234, 1234]),
        (["inf", "-Infinity", "1e300", "1e999"], [LARGEST, -LARGEST, LARGEST, LARGEST]),
        (["(1,234.50)", "(2)"], [-1234.5, -2]),
        (["TRUE", "false"], [1, 0]),
        ([True, None, False], [1, NAN, 0]),
        ([2**62, None], [2.0**62, NAN]),
        ([decimal.Decimal("1.10"), None], [1.1, NAN]),
        (pa.array(["2", "1"]).dictionary_encode(), [2, 1]),
        (pa.nulls(2), [NAN, NAN]),
    ],
)
def test_numbers(values, expected):
    np.testing.assert_array_equal(numbers(values), np.float32(expected))


@pytest.mark.parametrize("value", ["12 EUR", "1.2.3", "0x10", "1_000", "5%", "--1", "1,2,3"])
def test_other_text_is_an_error_or_counted(value):
    with pytest.raises(
        InputError, match=f'orders.csv, row 2, column "x": "{value}" is not a number'
    ):
        numbers(["1.5", value])
    rows, repairs = encode(Column("x", "number"), ["1.5", value], "missing")
    np.testing.assert_array_equal(rows.numbers[:, 0], [1.5, NAN])
    assert repairs == {("x", "unparsable"): 1}


def test_a_mark_that_could_be_either_is_never_guessed():
    for values, source in ((["1,234"], {}), (["1.234"], {"semicolons": True})):
        with pytest.raises(InputError, match="decimal="):
            numbers(values, on_bad_value="missing", **source)
    assert numbers(["1,234"], decimal=".") == 1234
    assert numbers(["1,234"], decimal=",") == np.float32(1.234)


def test_an_origin_is_taken_off_before_rounding():
    rows, _ = encode(Column("x", "number", origin=1.7e9), ["1700000001", "1700000002.5"])
    assert rows.numbers[:, 0].tolist() == [1, 2.5]


LEVELS = ("7", "007", "Oslo", "true", "ab", "AB", "2.5", "Köln")


@pytest.mark.parametrize(
    ("values", "expected", "n_recased"),
    [
        (["7", " 7", "7.0", "007"], ["7", "7", "7", "007"], 0),
        ([7, None, 8], ["7", MISSING, UNSEEN], 0),
        ([7.0, 2.5, NAN], ["7", "2.5", MISSING], 0),
        ([True, False], ["true", UNSEEN], 0),
        (["TRUE", "Ko\N{COMBINING DIAERESIS}ln"], ["true", "Köln"], 0),
        (["OSLO", "oslo", "KÖLN"], ["Oslo", "Oslo", "Köln"], 3),
        (["ab", "AB", "Ab"], ["ab", "AB", UNSEEN], 0),
        (["", "NA", "None", "?", "Bergen"], [MISSING] * 4 + [UNSEEN], 0),
        (pa.array(["Oslo", None]).dictionary_encode(), ["Oslo", MISSING], 0),
        (pa.array(["ab", "Köln", None, "007"])[1:], ["Köln", MISSING, "007"], 0),
    ],
)
@pytest.mark.parametrize("n_copies", [1, 20])
def test_categories(values, expected, n_recased, n_copies):
    column = pa.chunked_array([values] * n_copies)
    rows, repairs = encode(Column("x", "category", levels=LEVELS), column)
    codes = [2 + LEVELS.index(e) if e in LEVELS else e for e in expected]
    assert rows.codes[:, 0].tolist() == codes * n_copies
    assert repairs["x", "recased"] == n_recased * n_copies


def dates(values, day_first=None, **source):
    parts = ("instant", "month", "day", "weekday", "hour")
    column = Column("x", "date", NOON.timestamp(), parts=parts, day_first=day_first)
    return encode(column, values, **source)[0].numbers.tolist()


@pytest.mark.parametrize("zone", ["UTC", "Asia/Tokyo"])
@pytest.mark.parametrize(
    "value",
    [
        "2024-03-15 12:00:00",
        "2024-03-15T12:00:00.000Z",
        "2024-03-15T07:00-05:00",
        "2024/3/15 12:00",
        "15.03.2024 12:00",
        "15/03/2024 12:00",
        "3/15/24 12:00 PM",
        "Fri, 15 Mar 2024 12:00:00 GMT",
        "March 15th, 2024 12:00",
        NOON,
        NOON.replace(tzinfo=None),
        NOON.astimezone(datetime.timezone(datetime.timedelta(hours=9))),
    ],
)
def test_dates_in_any_spelling_and_any_machines_zone(value, zone, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", zone)
        time.tzset()
        found = dates([value])
    time.tzset()
    assert found == [[0, 3, 15, 4, 12]]


@pytest.mark.parametrize(
    "value",
    ["14:30", " 14:30:00.000", "2:30 pm", "14:30Z", "00:30+10:00", datetime.time(14, 30)],
)
def test_a_time_of_day_is_its_seconds_since_midnight(value):
    rows, _ = encode(Column("x", "time"), [value, None])
    np.testing.assert_array_equal(rows.numbers[:, 0], [14.5 * 3600, NAN])


@pytest.mark.parametrize("value", ["25:00", "14:60", "1430", 1430, "2024-03-15", "noon"])
def test_impossible_times(value):
    with pytest.raises(InputError, match=r"row 1.*is not a time"):
        encode(Column("x", "time"), [value])


def test_day_and_month_are_never_guessed():
    with pytest.raises(InputError, match=r"row 1.*`date_format`"):
        dates(["01/02/2024"])
    assert dates(["01/02/2024"], date_format="%m/%d/%Y")[0][1:3] == [1, 2]
    assert dates(["01/02/2024"], day_first=True)[0][1:3] == [2, 1]
    assert dates(["01/02/2024", "13/02/2024"])[0][1:3] == [2, 1]
    with pytest.raises(InputError, match=r"row 2.*does not put the day first"):
        dates(["01/02/2024", "02/13/2024"], day_first=True)


@pytest.mark.parametrize("value", ["2023-02-29", "2024-13-01", "2024-01-01 25:00", "soon"])
def test_impossible_dates(value):
    with pytest.raises(InputError, match="is not a date"):
        dates([value])


def test_a_list_in_a_category_does_not_decide_the_decimal_mark():
    columns = (Column("x", "number"), Column("c", "category", levels=("1,2", "2.5")))
    encoder = Encoder(Schema(columns, Value("y")))
    rows, _ = encoder.encode(
        Batch(pa.table({"x": ["12.345"] * 2, "c": ["1,2", "2,5"]}), Source("a"))
    )
    assert rows.numbers[0, 0] == np.float32(12.345)
    assert rows.codes[:, 0].tolist() == [2, 3]


@pytest.mark.parametrize(
    ("unit", "values", "expected"),
    [
        ("$", ["-$1,200.5", "$-2", " $(3.00)", " $ -  ", "4", "NA"], [-1200.5, -2, -3, 0, 4, NAN]),
        ("$", [1.5, None], [1.5, NAN]),
        ("€", ["1.200,5 €", "(2 €)", "- €"], [1200.5, -2, 0]),
        ("%", ["12.5%", "-3 %", "0", None], [12.5, -3, 0, NAN]),
    ],
)
def test_amounts_in_the_training_unit(unit, values, expected):
    rows, _ = encode(Column("x", "number", unit=unit), values)
    np.testing.assert_array_equal(rows.numbers[:, 0], np.float32(expected))


@pytest.mark.parametrize(
    ("unit", "value"),
    [("$", "€5"), ("$", "R$5"), ("$", "5%"), ("%", "0.5"), ("%", 0.5), ("", "$5")],
)
def test_another_unit_or_a_lost_percent_sign_is_a_bad_value(unit, value):
    column = Column("x", "number", unit=unit)
    with pytest.raises(InputError, match=r'row 1, column "x": .* is not a number'):
        encode(column, [value])
    rows, repairs = encode(column, [value], "missing")
    assert np.isnan(rows.numbers[0, 0])
    assert repairs == {("x", "unparsable"): 1}


def test_a_model_trained_on_decimal_commas_does_not_guess_at_a_lone_point():
    column = Column("x", "number", decimal_comma=True)
    with pytest.raises(InputError, match="decimal="):
        encode(column, ["12.345"])
    assert encode(column, ["12.345", "3,5"])[0].numbers[:, 0].tolist() == [12345, 3.5]
    assert encode(column, ["12.5"])[0].numbers[0, 0] == 12.5


@pytest.mark.parametrize(
    ("pattern", "day"),
    [("%m.%d.%Y", "01.02.2024"), ("%y/%m/%d", "24/01/02"), ("%Y-%d-%m", "2024-02-01")],
)
def test_a_given_format_is_never_contradicted(pattern, day):
    assert dates([f"{day} 10:00"], date_format=pattern)[0][1:] == [1, 2, 1, 10]
    with pytest.raises(InputError, match="is not a date"):
        dates([f"{day}T10:00"], date_format=pattern)


@pytest.mark.parametrize("kind", ["number", "category", "date"])
@pytest.mark.parametrize("data_type", [pa.string(), pa.binary()])
def test_text_that_is_not_utf8_is_refused_by_column(kind, data_type):
    latin = pa.array([b"7", "Köln".encode("latin-1")]).view(data_type)
    with pytest.raises(InputError, match=r'orders.csv, column "x".*not UTF-8'):
        encode(Column("x", kind), latin)


@pytest.mark.parametrize(
    "values",
    [
        pa.array([decimal.Decimal("7.0")], pa.decimal32(3, 1)),
        pa.array([decimal.Decimal("7.0")], pa.decimal64(3, 1)),
        pa.array([b"7"], pa.binary(1)),
        pa.array([b"7"], pa.binary_view()),
    ],
)
def test_rarer_arrow_types(values):
    assert numbers(values) == 7
    assert encode(Column("x", "category", levels=LEVELS), values)[0].codes[0, 0] == 2
