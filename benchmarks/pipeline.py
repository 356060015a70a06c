"""What surrounds the network: reading, encoding, the report, start-up and a single row."""

import statistics
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import click
import pyarrow.csv
import pyarrow.parquet as pq

from benchmarks import synthetic
from benchmarks.harness import best_rates, heading, row, run, work_option
from xf_runtime import Predictor
from xf_runtime._format.card import Card
from xf_runtime._monitoring.monitor import Monitor
from xf_runtime._schema.encoder import Encoder
from xf_runtime._scoring.job import ScoringJob, run_job
from xf_runtime._scoring.options import ScoringOptions
from xf_runtime._tables.batch import ReadOptions, Request, Source, split_table
from xf_runtime._tables.files import read_files

_N_ROWS = 200_000


@click.command(help=__doc__)
@work_option
def main(work: Path) -> None:
    folder, rows = work / "pipeline", synthetic.table(_N_ROWS, 22, 6)
    model = synthetic.model(folder / "model", rows[:2_000], "default").folder
    paths = {"Parquet": folder / "rows.parquet", "CSV": folder / "rows.csv"}
    pq.write_table(rows, paths["Parquet"])
    pyarrow.csv.write_csv(rows, paths["CSV"])
    pyarrow.csv.write_csv(rows[:100], folder / "few.csv")
    card, predictor = Card.read(model), Predictor.load(model, "native")
    encoder, monitor, names = Encoder(card.schema), Monitor(card), card.schema.names

    def encode(path: Path) -> list:
        return [
            encoder.encode(batch) for batch in read_files([path], Request(names), ReadOptions())
        ]

    def file_to_file(path: Path) -> None:
        run_job(
            ScoringJob(model=model, inputs=[path], out=path.with_stem("scores")),
            ScoringOptions(backend="native"),
            int,
        )

    encoded, outputs = encode(paths["Parquet"]), predictor.predict_proba(rows)
    numeric = Encoder(replace(card.schema, columns=tuple(card.schema.numeric)))
    calls = {
        "numbers": lambda: [numeric.encode(batch) for batch in split_table(rows, Source("table"))],
        "memory": partial(predictor.predict_proba, rows),
        "report": lambda: [monitor.add(*item, outputs[: len(item[0])]) for item in encoded],
    }
    for name, path in paths.items():
        calls |= {f"encode {name}": partial(encode, path), name: partial(file_to_file, path)}
    rates = best_rates({name: (call, _N_ROWS) for name, call in calls.items()}, rounds=5)

    heading("Measure", "Result")
    n_cells = rates["numbers"] * card.schema.n_numbers
    row(["Encode numeric Arrow columns, one core", f"{n_cells / 1e6:.0f} million cells/s"])
    for name in paths:
        row(
            [
                f"Read and encode {name}, one core",
                f"{rates[f'encode {name}'] * len(names) / 1e6:.1f} million cells/s",
            ]
        )
    row(["In memory", f"{rates['memory']:,.0f} rows/s"])
    for name in paths:
        row([f"{name} to {name}", f"{rates[name] / rates['memory']:.0%} of that"])
    row(["Counts and drift", f"{rates['memory'] / rates['report']:.1%} of the scoring time"])
    for name, single in (("Arrow", rows[:1]), ("a dict", rows[:1].to_pydict())):
        times = []
        for _ in range(2_000):
            start = time.perf_counter()
            predictor.predict_proba(single)
            times.append(time.perf_counter() - start)
        row([f"One row from {name}, median", f"{1e3 * statistics.median(times):.2f} ms"])
    arguments = (model / "model.onnx", folder / "few.csv", "--out", folder / "scores.csv")
    seconds = min(run("xf-score", *arguments).seconds for _ in range(3))
    row(["`xf-score` on 100 rows, start to end", f"{seconds:.2f} s"])


if __name__ == "__main__":
    main()
