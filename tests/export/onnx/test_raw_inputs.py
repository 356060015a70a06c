import json

import numpy as np
import onnx_ir as ir
import onnxruntime
import pandas as pd
import pyarrow as pa
import pytest

from tests import support
from xf_export._onnx.builder import Builder, as_output
from xf_export._onnx.raw_inputs import encode_raw
from xf_runtime import ModelError, Predictor
from xf_runtime._cells.column import Column
from xf_runtime._schema.schema import Schema
from xf_runtime._tasks.value import Value


@pytest.mark.parametrize("task", support.TASKS)
def test_onnxruntime_alone_agrees_with_the_predictor(copy_of, task):
    folder, table = copy_of(task), support.dirty_orders(300)
    support.succeed("xf-export", folder, "--raw-inputs")
    session = onnxruntime.InferenceSession(folder / "model.raw.onnx")
    seconds = table["placed"].cast(pa.timestamp("s")).cast(pa.int64())
    columns = {
        "price": table["price"].to_numpy(),
        "city": np.array([city or "" for city in table["city"].to_pylist()], object),
        "age": table["age"].to_numpy().astype(np.float64),
        "size": np.array([size or "NA" for size in table["size"].to_pylist()], object),
        "placed": seconds.to_numpy().astype(np.float64),
        "member": np.array(list(map(str, table["member"].to_pylist())), object),
    }
    assert [value.name for value in session.get_inputs()] == list(columns)
    (found,) = session.run(None, {name: values[:, None] for name, values in columns.items()})
    predictor = Predictor.load(folder)
    np.testing.assert_allclose(found, support.outputs(predictor, table), rtol=1e-5, atol=1e-5)
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == predictor.classes
    with pytest.raises(ModelError, match="for plain onnxruntime"):
        Predictor.load(folder / "model.raw.onnx")


def test_the_graphs_calendar_is_pandas():
    column = Column("t1", "date", parts=("instant", "month", "day", "weekday", "hour"))
    g, schema = Builder(reserved=("t1",)), Schema((column,), Value("y"))
    numbers = encode_raw(g, schema, lambda column: g.input(column.name, np.float64, 1))["numbers"]
    model = ir.to_proto(g.model(as_output(numbers, "numbers", np.float32, 5))).SerializeToString()
    times = pd.date_range("1895-01-01", "2105-01-01", freq="23h", unit="s")
    seconds = np.append(times.astype(np.int64), np.nan)[:, None]
    (found,) = onnxruntime.InferenceSession(model).run(None, {"t1": seconds})
    np.testing.assert_array_equal(
        found[:-1, 1:].T, [times.month, times.day, times.day_of_week, times.hour]
    )
    assert np.isnan(found[-1]).all()


def test_a_time_of_day_is_given_in_seconds(tmp_path):
    minutes = np.arange(0, 1440, 7)
    table = pa.table({"at": [f"{m // 60}:{m % 60:02d}" for m in minutes], "y": minutes / 60})
    folder = support.save(support.train(table), tmp_path / "model")
    support.succeed("xf-export", folder, "--raw-inputs")
    session = onnxruntime.InferenceSession(folder / "model.raw.onnx")
    (found,) = session.run(None, {"at": 60.0 * minutes[:, None]})
    np.testing.assert_allclose(found[:, 0], Predictor.load(folder).predict(table), atol=1e-4)
    assert np.corrcoef(found[:, 0], minutes)[0, 1] > 0.9
