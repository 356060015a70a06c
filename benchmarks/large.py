"""Training on many rows of 30 columns, whose noisy target has fine structure.

The error is the RMSE against the target without its noise, whose standard deviation is 1.
"""

import json
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import click
import lightgbm
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from sklearn.preprocessing import TargetEncoder

from benchmarks.harness import Result, heading, remembered, row, run, work_option
from xf_runtime import Predictor

_ROWS_PER_FILE = 100_000
_LEVELS = (3, 8, 20, 100, 1_000, 5_000)
_N_NUMBERS = 24
_TEST_SEED = 10**6


def table(seed: int) -> tuple[pa.Table, np.ndarray]:
    """Return one file's rows, and their targets without the noise."""
    random, fixed = np.random.default_rng(seed), np.random.default_rng(2**30)
    x = random.standard_normal((_N_NUMBERS, _ROWS_PER_FILE), np.float32)
    codes = [random.integers(0, n, _ROWS_PER_FILE) for n in _LEVELS]
    effects = [fixed.normal(size=n)[code] for n, code in zip(_LEVELS, codes, strict=True)]
    truth = sum(np.sin((1 + i) * x[i]) for i in range(6)) / 3 + sum(effects) / 5
    truth += sum(np.tanh(x[i] * x[i + 1]) for i in range(6, 14)) / 3
    truth += np.sin(2 * (x[15] + x[16] - x[17])) / 3 + (x[18] > 1) * (x[19] < 0) / 2
    truth += (effects[1] * x[20] + effects[3] * x[21]) / 5
    columns = {f"x{i}": cells for i, cells in enumerate(x)}
    for i, (n, code) in enumerate(zip(_LEVELS, codes, strict=True)):
        columns[f"c{i}"] = pa.array([f"level {k}" for k in range(n)]).take(code)
    return pa.table(columns | {"y": truth + random.normal(size=len(truth))}), truth


def written(work: Path, n_rows: int) -> Path:
    (folder := work / f"rows-{n_rows}").mkdir(parents=True, exist_ok=True)
    for seed in range(n_rows // _ROWS_PER_FILE):
        if not (path := folder / f"{seed:05}.parquet").exists():
            pq.write_table(
                table(seed)[0], folder / "_draft", use_dictionary=[f"c{i}" for i in range(6)]
            )
            (folder / "_draft").replace(path)
    return folder


def error_of(predict: Callable[[pa.Table], np.ndarray]) -> float:
    rows, truth = table(_TEST_SEED)
    return float(np.sqrt(np.mean((predict(rows) - truth) ** 2)))


def train(work: Path, n_rows: int, options: tuple[str, ...]) -> Result:
    model = work / f"model-{n_rows}"
    usage = run(
        "xf-train", written(work, n_rows), "--target", "y", "--out", model, "--overwrite", *options
    )
    facts = json.loads((model / "model.json").read_text())["training"]
    passes = f"{len(facts['epochs_run'])} x {np.mean(facts['epochs_run']):.2g}"
    return vars(usage) | {"error": error_of(Predictor.load(model).predict), "passes": passes}


def boosted(work: Path, n_rows: int, cpu_seconds: float) -> Result:
    """Run LightGBM until the time is up, or 20,000 held-out rows stop gaining.

    Its categories are target-encoded, since its own splits overfit those of many levels.
    """

    def split(rows: pa.Table) -> tuple[np.ndarray, np.ndarray]:
        numbers, levels = rows.columns[:_N_NUMBERS], rows.columns[_N_NUMBERS:-1]
        codes = [pc.ascii_ltrim(column, "level ").cast(pa.int32()) for column in levels]
        return np.column_stack(numbers), np.column_stack(codes)

    def matrix(rows: pa.Table) -> np.ndarray:
        numbers, codes = split(rows)
        return np.hstack([numbers, encoder.transform(codes)], dtype=np.float32)

    def stop_in_time(state: lightgbm.callback.CallbackEnv) -> None:
        if time.process_time() > end:
            raise lightgbm.EarlyStopException(state.iteration, state.evaluation_result_list)

    rows, encoder = pq.read_table(written(work, n_rows)), TargetEncoder(target_type="continuous")
    (numbers, codes), y = split(rows[20_000:]), rows["y"].to_numpy()
    x = np.hstack([numbers, encoder.fit_transform(codes, y[20_000:])], dtype=np.float32)
    end, training = time.process_time() + cpu_seconds, lightgbm.Dataset(x, y[20_000:])
    held = training.create_valid(matrix(rows[:20_000]), y[:20_000])
    n_leaves = round(31 * (n_rows / 100_000) ** 0.4)
    settings = {"num_leaves": n_leaves, "min_data_in_leaf": 100, "num_threads": 1, "verbose": -1}
    stops = [lightgbm.early_stopping(100, verbose=False), stop_in_time]
    trees = lightgbm.train(settings, training, 10**5, [held], callbacks=stops)
    return {"error": error_of(lambda new: trees.predict(matrix(new)))}


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command(context_settings={"ignore_unknown_options": True})
@click.argument("n_rows", metavar="ROWS", type=int)
@click.argument("options", nargs=-1, metavar="[OPTION OF xf-train]...")
@click.option("--peer", is_flag=True, help="Also give LightGBM as much CPU time.")
@click.option("--cap", type=float, metavar="GB", help="Limit the process's own memory.")
@work_option
def rows(n_rows: int, options: tuple[str, ...], peer: bool, cap: float | None, work: Path) -> None:
    """One run of xf-train."""
    written(work := work / "large", n_rows)
    if cap:
        resource.setrlimit(resource.RLIMIT_DATA, (int(cap * 1e9),) * 2)
    name = " ".join([str(n_rows), *options])
    found = remembered(work / f"{name}.json", partial(train, work, n_rows, options))
    figures = [f"{found[key]:,.0f}" for key in ("seconds", "cpu_seconds", "peak_megabytes")]
    figures += [found["passes"], f"{found['error']:.4f}", ""]
    if peer:
        measure = partial(boosted, work, n_rows, found["cpu_seconds"])
        figures[-1] = f"{remembered(work / f'{name} peer.json', measure)['error']:.4f}"
    heading("Rows", "Seconds", "CPU seconds", "Peak MB", "Networks x epochs", "Error", "LightGBM")
    row([f"{n_rows:,}", *figures])


@main.command()
@click.argument("n_rows", metavar="ROWS", type=int)
@click.argument("counts", metavar="PROCESSES...", type=int, nargs=-1)
@work_option
def processes(n_rows: int, counts: tuple[int, ...], work: Path) -> None:
    """A run with each number of processes, of one thread each."""
    data, model = written(work / "large", n_rows), work / "large" / "shared"
    heading("Processes", "Seconds", "Error")
    for n in counts:
        launcher = "-m", "torch.distributed.run", "--master-addr=127.0.0.1", f"--nproc-per-node={n}"
        options = "--target", "y", "--out", model, "--overwrite", "--threads=1", "--quiet"
        command = [sys.executable, *launcher * (n > 1), "-m", "xf_trainer", data, *options]
        start = time.perf_counter()
        subprocess.run(command, check=True, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"})
        seconds = time.perf_counter() - start
        row([n, f"{seconds:.0f}", f"{error_of(Predictor.load(model).predict):.4f}"])


if __name__ == "__main__":
    main()
