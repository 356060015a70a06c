"""Times with a zone and without one, against the standard library's zoneinfo."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pytest

from tests import support
from xf_runtime import InputError
from xf_runtime._schema.encoder import Encoder
from xf_runtime._tables.batch import Batch, ReadOptions

ZONE = "America/New_York"
HOURS = np.random.default_rng(0).integers(0, 360, 200) * 24 + np.arange(200) % 12 + 10
INSTANTS = [datetime(2024, 1, 1, tzinfo=UTC) + timedelta(hours=hours) for hours in HOURS.tolist()]
LOCAL = [instant.astimezone(ZoneInfo(ZONE)) for instant in INSTANTS]
ZONED = {"typed": INSTANTS, "offsets": [time.isoformat() for time in LOCAL]}
NAIVE = {
    "typed": [time.replace(tzinfo=None) for time in LOCAL],
    "text": [f"{time:%Y-%m-%d %H:%M}" for time in LOCAL],
}


def encoder_of(cells):
    return Encoder(support.load(pa.table({"x": cells, "y": HOURS / 7})).dataset.schema)


def encoded(encoder, cells, zone=None):
    batch = Batch(pa.table({"x": cells}), ReadOptions(time_zone=zone).source("rows"))
    return encoder.encode(batch)[0].numbers


@pytest.mark.parametrize("zoned", ZONED.values(), ids=ZONED)
@pytest.mark.parametrize("naive", NAIVE.values(), ids=NAIVE)
def test_the_other_form_needs_a_zone_and_then_means_the_same(zoned, naive):
    for trained, scored in ((zoned, naive), (naive, zoned)):
        encoder = encoder_of(trained)
        with pytest.raises(InputError, match="time_zone"):
            encoded(encoder, scored)
        np.testing.assert_array_equal(encoded(encoder, scored, ZONE), encoded(encoder, trained))


def test_an_offset_in_the_last_cell_alone_is_noticed():
    cells = [*NAIVE["text"] * 20, ZONED["offsets"][0]]
    with pytest.raises(InputError, match=r"row 4,?001.*has a time zone"):
        encoded(encoder_of(NAIVE["text"]), cells)


def test_a_zone_that_does_not_exist_is_refused():
    with pytest.raises(InputError, match="Mars/Olympus"):
        ReadOptions(time_zone="Mars/Olympus")
