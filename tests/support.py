"""Synthetic tables with a known signal, and ways to run the commands on them."""

import importlib.util
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
from click.testing import CliRunner

from xf_runtime._backends.gpu.device import Device
from xf_runtime._base.errors import BackendError
from xf_runtime._tables import memory
from xf_runtime._tables.batch import Batch, Source, split_table

ROOT = Path(__file__).parent.parent
TASKS = ("binary", "multiclass", "regression")
ONE_TARGET_JOBS = {
    "claims": {
        "loss": "tweedie",
        "exposure": "years",
        "increasing": ["price"],
        "trend": ["placed"],
    },
    "intervals": {
        "quantiles": [0.1, 0.25, 0.9],
        "increasing": ["price"],
        "decreasing": ["age"],
        "offset": "years",
    },
    "decisions": {
        "threshold": "f1",
        "increasing": ["price", "member"],
        "text": ["note"],
        "trend": ["age"],
    },
}
JOBS = ONE_TARGET_JOBS | {
    "several": {"targets": ["y", "member", "years"], "loss": {"years": "gamma"}}
}
QUICK = {"preset": "fast", "epochs": 8, "threads": 1, "device": "cpu"}


def orders(task="binary", n_rows=600, seed=0):
    """Numbers, gaps, categories and a date, each of which bears on the target `y`."""
    random = np.random.default_rng(seed)
    price = random.lognormal(3, 0.6, n_rows).round(2)
    age = random.integers(18, 80, n_rows)
    no_age = random.random(n_rows) < 0.15
    city = random.choice(["Oslo", "Lima", "Köln", "New York"], n_rows)
    size = random.choice(["7", "007", "XL"], n_rows)
    days = random.integers(19_000, 19_700, n_rows)
    signal = 2 * np.log(price / 20) + 1.5 * no_age + (city == "Lima") * 2 - (size == "007")
    signal += ((days + 3) % 7 >= 5) + random.normal(0, 0.3, n_rows)
    y = {
        "binary": np.where(signal > 0.7, "yes", "no"),
        "multiclass": np.array(["low", "mid", "high"])[np.digitize(signal, [0, 1.5])],
        "regression": (100 + 10 * signal).round(3),
    }[task]
    return pa.table(
        {
            "id": [f"{i:06d}" for i in range(n_rows)],
            "price": price,
            "city": pa.array(city, mask=random.random(n_rows) < 0.05),
            "age": pa.array(age, mask=no_age),
            "size": size,
            "placed": days.astype("datetime64[D]"),
            "member": random.random(n_rows) < 0.5,
            "y": y,
        }
    )


def with_extras(table):
    """An exposure and a text, which say nothing."""
    random = np.random.default_rng(1)
    words = random.choice(["late", "fine", "très", "bien", "!", "好"], (len(table), 6))
    notes = pa.array(map(" ".join, words), mask=np.arange(len(table)) % 7 == 0)
    return table.append_column("note", notes).append_column(
        "years", [random.uniform(0.9, 1, len(table))]
    )


def with_shops(table):
    """Whole numbers that are codes, and so become a cross: each shop has one class."""
    classes = table["y"].combine_chunks().dictionary_encode().indices.to_numpy()
    shops = 3 * np.random.default_rng(0).integers(0, 60, len(table)) + classes % 3
    return table.append_column("shop", [shops])


def trained_for(kind, **settings):
    """A small model of one of the TASKS or JOBS."""
    if kind in TASKS:
        return train(orders(kind), **settings)
    table = with_extras(orders("binary" if kind == "decisions" else "regression"))
    return train(table, **JOBS[kind], **settings)


def with_column(table, name, values):
    return table.set_column(table.schema.get_field_index(name), name, pa.array(values))


def dirty_orders(n_rows):
    """Ordinary rows, among which are missing, unseen and extreme cells."""
    table, random = orders(n_rows=n_rows, seed=5), np.random.default_rng(6)
    odd = {
        "price": [None, 1e30, -1e300, np.inf, -np.inf, 0.0],
        "age": [None, -5, 10**9],
        "city": [None, "Atlantis"],
        "size": [None, "8"],
    }
    for name, choices in odd.items():
        values = table[name].to_pylist()
        for i in np.flatnonzero(random.random(n_rows) < 0.2):
            values[i] = choices[random.integers(len(choices))]
        table = with_column(table, name, pa.array(values, table[name].type))
    return table


def batch(**columns):
    return Batch(pa.table(columns), Source("table"))


def reader(table):
    return lambda request: split_table(
        memory.to_table(table, request), Source("table", is_whole=True)
    )


def shops(n_classes, n_rows=2_000, seed=0):
    """Each shop has about eight rows, and one class. The other columns are noise."""
    random = np.random.default_rng(seed)
    shop = random.integers(0, n_rows // 8, n_rows)
    return pa.table(
        {
            "shop": [f"shop {i}" for i in shop],
            "till": random.choice(["left", "right"], n_rows),
            "x": random.normal(size=n_rows),
            "clerk": [f"clerk {i}" for i in random.integers(0, 30, n_rows)],
            "y": [f"class {i % n_classes}" for i in shop],
        }
    )


def invoices(n_classes=0, n_rows=2_500, seed=0):
    """What matters is the share left unpaid, and the wait. No one column says anything."""
    random = np.random.default_rng(seed)
    billed, sent = random.lognormal(5, 2, n_rows), random.integers(15_000, 20_000, n_rows)
    share, wait = random.uniform(0.97, 1, n_rows), random.integers(0, 30, n_rows)
    y = 100 * share - wait / 10 + random.normal(0, 0.1, n_rows)
    return pa.table(
        {
            "billed": billed,
            "region": random.choice(["north", "south"], n_rows),
            "paid": billed * share,
            "sent": sent.astype("datetime64[D]"),
            "settled": (sent + wait).astype("datetime64[D]"),
            "lines": random.integers(1, 40, n_rows),
            "y": y.argsort().argsort() * n_classes // n_rows if n_classes else y,
        }
    )


def listings(n_rows=4_000, seed=0):
    """Each street has its own price for each floor, and for each floor and view."""
    random, effects = np.random.default_rng(seed), np.random.default_rng(9).normal(size=(12, 6, 5))
    street, floor, view = (random.integers(0, n, n_rows) for n in (12, 6, 4))
    y = effects[street, floor, view] + effects[street, floor, 4] + random.normal(0, 0.3, n_rows)
    codes = {"street": street, "floor": floor, "view": view}
    return pa.table({name: [f"{name} {i}" for i in c] for name, c in codes.items()} | {"y": y})


def read(table, validation=None, targets=("y",), **settings):
    from xf_trainer._reading.loading import read_table
    from xf_trainer._settings.settings import Settings

    held = None if validation is None else reader(validation)
    return read_table(reader(table), held, targets, Settings.of(settings, targets))


def prepared(table, *more_steps, split=None):
    """The table after the steps that settle its columns, and any more. All its rows may choose."""
    from xf_trainer._features import steps
    from xf_trainer._features.step import Context
    from xf_trainer._fitting import on_one_thread

    first = steps.FRESH_STEPS[: steps.FRESH_STEPS.index(steps.MeasureInformation)]
    context = Context(split or (table.dataset.main_rows,) * 2)
    chosen = [*first, steps.MeasureInformation, *more_steps] if more_steps else first
    with on_one_thread():  # as in training. OpenMP's threads stall where the cores are busy
        return steps.apply_feature_steps(
            table, context, steps.UPDATE_STEPS if table.earlier else chosen
        )


def load(table, validation=None, **settings):
    return prepared(read(table, validation, **settings))


def train(table, validation=None, **settings):
    from xf_trainer import _training
    from xf_trainer._settings.deadline import Deadline
    from xf_trainer._workspace import Progress

    found = read(table, validation, **(QUICK | settings))
    return _training.train(found, Progress(), Deadline.after(found.settings.time_limit))


def save(trained, folder):
    """Without the report, which takes longer to draw than these models take to train."""
    folder.mkdir(exist_ok=True)
    (folder / "model.json").write_text(trained.graph.card.to_text())
    (folder / "weights.safetensors").write_bytes(trained.weights)
    (folder / "model.onnx").write_bytes(trained.graph.content)
    return folder


def predictor_of(trained):
    from xf_runtime import Predictor
    from xf_runtime._format.bundle import Bundle
    from xf_runtime._scoring.options import ScoringOptions

    return Predictor(Bundle(trained.graph), ScoringOptions(use_gpu=False))


def outputs(predictor, table):
    """Probabilities, quantiles or values, [rows, n]."""
    if len(predictor.targets) > 1:
        return predictor._outputs(table) + predictor._schema.task.origins
    if predictor.quantiles:
        return predictor.predict_quantiles(table)
    return (
        predictor.predict_proba(table) if predictor.classes else predictor.predict(table)[:, None]
    )


def assert_graphs_agree(folder, rows):
    """The kernel, the graph and the raw graph give the same outputs for a dict of arrays."""
    import onnxruntime

    from xf_export import export_model
    from xf_runtime import Predictor

    export_model(folder, raw_inputs=True)
    expected = outputs(Predictor.load(folder, backend="native"), rows)
    found = outputs(Predictor.load(folder, backend="cpu"), rows)
    np.testing.assert_allclose(found, expected, atol=1e-4)
    cells = {k: a.astype("datetime64[s]") if a.dtype.kind == "M" else a for k, a in rows.items()}
    feeds = {k: (a if a.dtype == object else a.astype(float))[:, None] for k, a in cells.items()}
    (raw,) = onnxruntime.InferenceSession(folder / "model.raw.onnx").run(None, feeds)
    np.testing.assert_allclose(raw, expected, atol=1e-4)


def invoke(command, *arguments, **options):
    """Run a command in this process."""
    module = {
        "xf-train": "xf_trainer._cli",
        "xf-export": "xf_export._cli",
        "xf-score": "xf_runtime._cli.score",
        "xf-evaluate": "xf_runtime._cli.evaluate",
        "xf-inspect": "xf_runtime._cli.inspect",
    }[command]
    main = importlib.import_module(module).main
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False, **options)


def succeed(command, *arguments):
    result = invoke(command, *arguments)
    assert result.exit_code == 0, result.output
    return result


def refusal(command, *arguments):
    """The message of a command that must end with status 2."""
    result = invoke(command, *arguments)
    assert result.exit_code == 2, result.output
    return result.stderr


def command_line(command, *arguments):
    return [str(Path(sys.executable).with_name(command)), *map(str, arguments)]


@cache
def has_gpu():
    try:
        Device(0, extra="cubin").close()
    except BackendError:
        return False
    return True
