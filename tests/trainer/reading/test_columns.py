import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests import support
from xf_runtime import InputError
from xf_runtime._base.wording import as_flag, worded
from xf_runtime._tables.batch import ReadOptions
from xf_trainer._reading import loading
from xf_trainer._settings.settings import Settings

N = 200
RANDOM = np.random.default_rng(0)
AMOUNTS = RANDOM.normal(50, 10, N).round(2)


def table(**columns):
    return pa.table({"other": RANDOM.normal(size=N), **columns, "y": np.arange(N) % 2})


def cycle(*values):
    return [values[i % len(values)] for i in range(N)]


@pytest.mark.parametrize(
    ("name", "values", "kind", "note"),
    [
        ("amount", AMOUNTS, "number", "to"),
        ("amount", [f" {x} " if x > 45 else "?" for x in AMOUNTS], "number", "to"),
        ("amount", [str(x).replace(".", ",") for x in AMOUNTS], "number", "to"),
        ("salary", RANDOM.permutation(10**5)[:N], "number", "to"),
        ("seconds", 1_700_000_000 + 60 * np.arange(N), "number", "to"),
        ("flag", cycle(1, None), "number", "1 to 1"),
        ("store_id", cycle(1, 2, 3), "number", "1 to 3"),
        ("children", cycle("0", "1", "2", "3+"), "category", "4 levels"),
        ("postcode", cycle("02134", "10001", "94110"), "category", "3 levels"),
        ("member", cycle("TRUE", "false", "True"), "category", "2 levels"),
        ("grade", pa.array(cycle(1, 2, 3)).dictionary_encode(), "category", "3 levels"),
        ("colour", cycle("red", " red", "NA", "blue"), "category", "2 levels"),
        ("city", ["OSLO", *cycle("Oslo", "Lima")[1:]], "category", "2 levels"),
        ("code", cycle("a", "A", "b"), "category", "3 levels"),
        ("day", cycle("2024-01-05", "2024-01-13"), "date", "instant, day, weekday"),
        ("day", cycle("13/01/2024 10:00", "01/02/2024 11:30"), "date", "hour"),
        ("at", cycle("9:05", "2:30 PM", None, "NA"), "time", "09:05 to 14:30"),
        ("at", pa.array(cycle(60, 7_200), pa.time32("s")), "time", "00:01 to 02:00"),
        ("dearness", cycle("$", "$$", "$$$"), "category", "3 levels"),
        ("income", cycle("$0-$10", "$10-$20"), "category", "2 levels"),
        ("discount", cycle("0%", "5%", ""), "number", "0 to 5 %"),
        ("lap", cycle("21:05", "34:10"), "category", "2 levels"),
        ("order_id", 10**17 + np.arange(N), "left out", "an id"),
        ("customerId", RANDOM.permutation(10**6)[:N], "left out", "an id"),
        ("n", np.arange(1, N + 1), "left out", "a running number"),
        ("code", [f"A-{i}" for i in range(N)], "left out", "nearly every row"),
        ("review", [f"it was good on day {i % 150}" for i in range(N)], "left out", "free text"),
        ("same", cycle("x"), "left out", "constant"),
        ("same", cycle(2.5), "left out", "constant"),
        ("blank", cycle("", None, "NA"), "left out", "empty"),
        ("tags", cycle([1], [2, 3]), "left out", "lists"),
        ("blob", cycle(b"\xff", b"a"), "left out", "bytes"),
        ("day", cycle("31.12.24", "01.02.25"), "date", "instant"),
    ],
)
def test_kind(name, values, kind, note):
    verdict = support.load(table(**{name: values})).verdicts[1]
    assert verdict.kind == kind
    assert note in worded(verdict.note, as_flag)


def test_options_override_the_kinds():
    data = table(id=np.arange(N), zone=cycle(1, 2), code=[f"A-{i}" for i in range(N)])
    loaded = support.load(data, numeric=["id"], categorical=[" ZONE", "code"], drop=["other"])
    assert [v.kind for v in loaded.verdicts] == ["left out", "number", "category", "category"]


@pytest.mark.parametrize(
    ("unit", "write"),
    [
        ("$", lambda x: f"${x:,.2f}" if x > 0 else f"(${-x:,.2f})"),
        ("€", lambda x: f"{x:,.2f}\xa0€".translate(str.maketrans(",.", ".,"))),
        ("R$", lambda x: f"R$ {x:.2f}".replace(".", ",")),
        ("%", lambda x: f"{x:.2f}%"),
    ],
)
def test_formatted_amounts_are_numbers_as_a_feature_and_as_the_target(unit, write):
    amounts = ((AMOUNTS - 50) * 123).round(2)
    text = list(map(write, amounts))
    dataset = support.load(pa.table({"x": text, "y": text})).dataset
    assert dataset.schema.columns[0].unit == dataset.schema.task.unit == unit
    np.testing.assert_array_equal(dataset.rows.numbers[:, 0], np.float32(amounts))
    np.testing.assert_array_equal(dataset.y[:, 0], amounts)


def test_currencies_are_never_mixed(caplog):
    support.load(table(price=[f"{sign}{x}" for sign, x in zip(cycle(*"$€"), AMOUNTS, strict=True)]))
    assert '"price" holds amounts in several units' in caplog.text
    with pytest.raises(InputError, match=r'"€5" is not a number written with "[$]"'):
        support.load(table(price=["€5", *(f"${x}" for x in AMOUNTS[1:])]))


def test_a_count_that_is_the_only_column_is_kept():
    assert support.load(pa.table({"x": np.arange(N), "y": AMOUNTS})).verdicts[0].kind == "number"


def test_a_stray_word_among_numbers_is_reported_with_its_place():
    values = list(map(str, AMOUNTS))
    values[41] = "12 EUR"
    with pytest.raises(InputError, match=r'row 42, column "price": "12 EUR" is not a number'):
        support.load(table(price=values))
    numbers = support.load(table(price=values), on_bad_value="missing").dataset.rows.numbers
    assert np.flatnonzero(np.isnan(numbers[:, 1])).tolist() == [41]


def test_dates_that_could_be_either_way_round_are_refused():
    with pytest.raises(InputError, match="`date_format`"):
        support.load(table(day=cycle("01/02/2024", "03/04/2024")))


def test_a_large_offset_loses_no_resolution():
    numbers = support.load(table(t=1_700_000_000 + 3 * np.arange(N))).dataset.rows.numbers
    assert (np.diff(numbers[:, 1]) == 3).all()


@pytest.mark.parametrize(
    ("y", "task", "classes"),
    [
        (cycle("yes", "no"), "binary", ("no", "yes")),
        (cycle("1", "0", "NA"), "binary", (0, 1)),
        (cycle("1.0", "0.0"), "binary", (0.0, 1.0)),
        (cycle(True, False), "binary", (False, True)),
        (cycle("TRUE", "FALSE"), "binary", ("FALSE", "TRUE")),
        (cycle("10", "9", "2"), "multiclass", (2, 9, 10)),
        (cycle("01", "02", "03"), "multiclass", ("01", "02", "03")),
        (cycle("None", "Mild", "Severe"), "multiclass", ("Mild", "None", "Severe")),
        (cycle(*range(0, 110, 10)), "regression", ()),
        (cycle(0.5, 1.5, 2.25), "regression", ()),
    ],
)
def test_task_and_labels(y, task, classes):
    target = support.load(pa.table({"x": AMOUNTS, "y": y})).dataset.schema.task
    assert target.family == task
    assert list(map(repr, target.classes)) == list(map(repr, classes))


def test_rows_with_no_target_or_no_weight_are_left_out_and_counted(caplog):
    data = pa.table({"x": AMOUNTS, "w": cycle(2, 2, None, 0), "y": cycle("a", "b", None, "a")})
    dataset = support.load(data, weight="w").dataset
    np.testing.assert_allclose(dataset.rows.numbers[:, 0], AMOUNTS[np.arange(N) % 4 < 2], rtol=1e-6)
    assert "50 rows with no target" in caplog.text
    assert "50 rows of weight 0" in caplog.text


@pytest.mark.parametrize(
    ("columns", "settings", "message"),
    [
        ({"y": cycle("a")}, {}, "only one class"),
        ({"y": cycle(None, None)}, {}, "no values"),
        ({"y": cycle(3.5)}, {"task": "regression"}, "one value in every row"),
        ({"y": cycle("a", "b", "c")}, {"task": "binary"}, "needs two classes"),
        ({"y": cycle("a", "b")}, {"task": "regression"}, 'row 1, column "y"'),
        ({"y": [*AMOUNTS[1:], np.inf]}, {}, "row 200.*not a finite number"),
        ({"y": ["a", "b", *[None] * (N - 2)]}, {}, "too few rows with a target"),
        ({"Y2": cycle(0, 1)}, {}, 'missing column "y".*nearest: "Y2"'),
        ({"y": cycle(0, 1)}, {"drop": ["x"]}, "no column to learn from"),
        ({"y": cycle(0, 1)}, {"drop": ["y"]}, "both `target` and `drop`"),
        ({"y": cycle(0, 1), "w": cycle(1, -1)}, {"weight": "w"}, "row 2.*not a weight"),
    ],
)
def test_tables_that_cannot_be_learned_from(columns, settings, message):
    with pytest.raises(InputError, match=message):
        support.load(pa.table({"x": AMOUNTS, **columns}), **settings)


def test_limits_name_the_way_out():
    n = 200_100
    many = np.arange(n).astype(str)
    with pytest.raises(InputError, match=r"more than 1,000 classes.*regression"):
        support.load(pa.table({"x": np.arange(n), "y": np.char.add("c", many)}))
    with pytest.raises(InputError, match=r"limit of 200,000.*`drop`"):
        support.load(pa.table({"x": many, "y": np.arange(n) % 2}), categorical=["x"])
    with pytest.raises(InputError, match=r"limit of 1,000.*max_features=200"):
        support.load(table(**{f"x{i}": AMOUNTS for i in range(1_000)}))


def test_a_zero_for_never_does_not_cost_resolution():
    seconds = np.append(np.zeros(120), 1.7e9 + np.arange(80))
    assert len(np.unique(support.load(table(t=seconds)).dataset.rows.numbers[:, 1])) == 81


def test_decimal_commas_in_any_type_of_text():
    values = pa.array([str(x).replace(".", ",") for x in AMOUNTS], pa.large_string())
    numbers = support.load(table(x=values)).dataset.rows.numbers
    np.testing.assert_array_equal(numbers[:, 1], np.float32(AMOUNTS))


def test_a_list_in_one_column_does_not_make_thousands_of_anothers_decimals():
    with pytest.raises(InputError, match="decimal="):
        support.load(table(x=[f"{x:.3f}" for x in AMOUNTS], answers=cycle("1", "1,2")))


def test_a_row_of_weight_0_does_not_set_the_scale():
    data = pa.table({"x": AMOUNTS, "w": [0] + [1] * (N - 1), "y": [1e12, *AMOUNTS[1:]]})
    scale = support.load(data, weight="w").dataset.schema.task.scale
    assert scale == pytest.approx(AMOUNTS[1:].std())


@pytest.mark.parametrize("y", [AMOUNTS, np.arange(N) % 2])
def test_a_row_of_totals_is_neither_an_outlier_nor_a_class(y):
    data = pa.table({"x": [*AMOUNTS, None], "y": [*y, y.sum()]})
    with pytest.raises(InputError, match=r"row 201, .* is the sum of the rows above"):
        support.load(data)
    assert len(support.load(data.take(np.roll(np.arange(N + 1), 1))).dataset) == N + 1


def test_a_quantity_with_its_unit_is_not_taken_for_classes():
    with pytest.raises(InputError, match="remove its unit"):
        support.load(pa.table({"x": AMOUNTS, "y": [f"{x} kg" for x in AMOUNTS]}))


def test_files_with_a_preamble_a_pandas_index_and_packed_dates(tmp_path):
    frame = table(day=cycle(20240131, 20240301), blob=cycle("a", "b")).to_pandas()
    (tmp_path / "a.csv").write_text("Target,y,,,\n" + frame.to_csv())
    frame.to_csv(tmp_path / "b.csv")
    read = loading.file_reader(sorted(tmp_path.iterdir()), ReadOptions(date_format="%Y%m%d"))
    loaded = support.prepared(loading.read_table(read, None, ["y"], Settings()))
    assert [verdict.kind for verdict in loaded.verdicts] == [
        "left out",
        "number",
        "date",
        "category",
    ]
    assert len(loaded.dataset) == 2 * N


def read_folder(folder, *tables):
    for i, each in enumerate(tables):
        pq.write_table(each, folder / f"{i}.parquet")
    return loading.read_table(loading.file_reader([folder], ReadOptions()), None, ["y"], Settings())


def test_a_column_that_the_first_file_lacks_is_named_once(tmp_path, caplog):
    later = table(Amount=AMOUNTS, added=AMOUNTS)
    dataset = read_folder(tmp_path, table(amount=AMOUNTS), later, later).dataset
    assert (dataset.schema.names, len(dataset)) == (["other", "amount"], 3 * N)
    assert caplog.text.count('which are left out: "added".') == 1


def test_classes_that_one_file_has_as_floats_keep_one_spelling(tmp_path):
    floats = support.with_column(table(), "y", cycle(1.0, 1.0, 1.0, 0.0))
    whole = support.with_column(table(), "y", cycle(0, 0, 0, 1))
    assert repr(read_folder(tmp_path, floats, whole).dataset.schema.task.classes) == "(0, 1)"
