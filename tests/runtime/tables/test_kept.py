"""Kept values reach a file unchanged, whatever their types are in each input."""

import datetime
import json
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from xf_runtime import InputError
from xf_runtime._tables.writers import open_output

NAIVE, ZONED = (pa.array([0], pa.timestamp("us", zone)) for zone in (None, "Asia/Tokyo"))


def written(path, *pieces):
    with open_output(path) as write:
        for cells in pieces:
            write(pa.table({"k": cells}))
    return path


@pytest.mark.parametrize(
    "pieces",
    [
        (pa.nulls(2), pa.array([2**53 + 1])),
        (pa.array([], pa.string()), pa.array([5])),
        (pa.array([1], pa.int32()), pa.array([2**40])),
        (pa.array([Decimal("1.5")]), pa.array([Decimal("123.25")])),
        (pa.array([5], pa.duration("s")).dictionary_encode(),),
    ],
    ids=lambda pieces: " then ".join(str(cells.type) for cells in pieces),
)
def test_a_type_widens_to_hold_every_input(tmp_path, pieces):
    found = pq.read_table(written(tmp_path / "k.parquet", *pieces))["k"].to_pylist()
    assert found == [cell for cells in pieces for cell in cells.to_pylist()]


@pytest.mark.parametrize(
    "pieces",
    [
        ([1], pa.array(["007"]).dictionary_encode()),
        ([2**53 + 1], [0.5]),
        (NAIVE, ZONED),
        (ZONED, NAIVE),
        ([1], NAIVE),
        (pa.array([5], pa.duration("ms")), [7]),
    ],
)
def test_types_that_mean_different_things_are_refused(tmp_path, pieces):
    with pytest.raises(InputError, match="Give it one type"):
        written(tmp_path / "k.parquet", *pieces)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (pa.array([123_456_789], pa.time64("ns")), "00:00:00.123456789"),
        (pa.array([-93_784], pa.duration("s")).dictionary_encode(), "-26:03:04"),
        (pa.array([b"ab"]).dictionary_encode(), "ab"),
        (pa.array([Decimal(0)], pa.decimal128(18, 8)), "0.00000000"),
        (pa.array([Decimal("-1e-8")], pa.decimal128(18, 8)), "-0.00000001"),
        ([[Decimal("1e-8")]], ["0.00000001"]),
        ([[1.5, float("nan")]], [1.5, None]),
        ([{"b": b"x", "d": datetime.timedelta(hours=-1)}], {"b": "x", "d": "-01:00:00"}),
    ],
)
def test_text_outputs_spell_a_value_alike(tmp_path, cells, expected):
    assert json.loads(written(tmp_path / "k.jsonl", cells).read_text()) == {"k": expected}
    text = expected if isinstance(expected, str) else json.dumps(expected).replace('"', '""')
    assert text in written(tmp_path / "k.csv", cells).read_text()


@pytest.mark.parametrize("zone", ["Europe/Amsterdam", "America/New_York", "Africa/Monrovia"])
def test_a_time_is_the_same_instant_though_its_offset_had_seconds(tmp_path, zone):
    seconds = [-3_000_000_000, -2_000_000_000, 0, 1_700_000_000]
    path = written(tmp_path / "k.csv", pa.array(seconds, pa.timestamp("s", zone)))
    _, *lines = path.read_text().splitlines()
    assert [datetime.datetime.fromisoformat(line).timestamp() for line in lines] == seconds
