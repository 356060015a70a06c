"""The host's ceiling: Parquet to Parquet, drift counted, with a GPU backend that does nothing."""

from functools import partial
from pathlib import Path

import click
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import synthetic
from benchmarks.harness import best_rates, heading, row, work_option
from xf_runtime._backends import runner
from xf_runtime._backends.table import Entry
from xf_runtime._base.arrays import Encoded, Floats
from xf_runtime._base.threads import thread_count
from xf_runtime._format.bundle import Bundle
from xf_runtime._scoring.job import ScoringJob, run_job
from xf_runtime._scoring.options import ScoringOptions
from xf_runtime._tables.batch import ReadOptions, Request
from xf_runtime._tables.files import read_files

_N_ROWS = 2_000_000


class Idle:
    """It fills a buffer row by row, as a lane does, and gives the probes' answers over and over."""

    chunk_rows, concurrency, hardware = 2**18, 3, "none"
    why_unavailable = staticmethod(lambda bundle: None)

    def __init__(self, bundle: Bundle, n_threads: int, device_index: int) -> None:
        self._outputs = np.tile(bundle.graph.card.probes.outputs, (self.chunk_rows // 64, 1))

    def run(self, rows: Encoded) -> Floats:
        rows.inputs()
        return self._outputs[: len(rows)].copy()

    def close(self) -> None:
        pass


@click.command(help=__doc__)
@work_option
def main(work: Path) -> None:
    folder, rows = work / "host", synthetic.table(_N_ROWS, 28)
    model = synthetic.model(folder / "model", rows[:2_000], "fast").folder
    runner.BACKENDS = {"idle": Entry(Idle, "gpu", ("fp32",))}
    job = ScoringJob(model=model, inputs=[folder / "rows.parquet"], out=folder / "scores.parquet")
    singles = pa.schema(f.with_type(pa.float32()) if f.name != "y" else f for f in rows.schema)
    heading("Parquet", "Threads", "Rows/s", "Reading alone")
    for name, table, options in (
        ("float64, at pyarrow's defaults", rows, {}),
        ("float32, with no dictionary", rows.cast(singles), {"use_dictionary": False}),
    ):
        pq.write_table(table, folder / "rows.parquet", **options)
        for n_threads in sorted({1, 2, thread_count(None)}):
            pa.set_cpu_count(n_threads)
            reading = ReadOptions(is_parallel=n_threads > 1)
            calls = {
                "job": partial(run_job, job, ScoringOptions(threads=n_threads), int),
                "reading": lambda own=reading: sum(
                    1 for _ in read_files(job.inputs, Request(rows.column_names[:-1]), own)
                ),
            }
            rates = best_rates({key: (call, _N_ROWS) for key, call in calls.items()})
            row([name, n_threads, *(f"{rate:,.0f}" for rate in rates.values())])


if __name__ == "__main__":
    main()
