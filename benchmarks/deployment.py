"""Scoring from a bucket and from databases beside local Parquet, and a crowd of Triton's clients.

It starts the integration tests' servers, so run it with their Python.
"""

import os
import shutil
import threading
import time
from pathlib import Path

import click
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from adbc_driver_postgresql import dbapi as postgresql
from adbc_driver_sqlite import dbapi as sqlite

from benchmarks import synthetic
from benchmarks.harness import heading, row, run, work_option
from tests import servers
from tests.integration.triton_client import crowd, inputs_of
from tests.stores.emulators import Emulators
from xf_export import export_model
from xf_runtime import Predictor

_SIZES = (100_000, 500_000)
_N_CLIENTS, _SECONDS = 32, 20


def sources(model: Path, folder: Path) -> None:
    heading(
        "From and to", "Rows/s", "Of local Parquet", *(f"Peak MB at {n:,} rows" for n in _SIZES)
    )
    with Emulators() as emulators, servers.postgresql() as uri:
        store, file = emulators.get("s3"), folder.resolve() / "rows.db"
        os.environ.update(store.settings(store.url))
        usages: dict[str, list] = {}
        for n_rows in _SIZES:
            pq.write_table(table := synthetic.table(n_rows, 22, 6), folder / "rows.parquet", 2**17)
            store.bucket.upload_file(str(folder / "rows.parquet"), "rows.parquet")
            for driver, address in ((postgresql, uri), (sqlite, str(file))):
                with driver.connect(address) as connection, connection.cursor() as cursor:
                    cursor.adbc_ingest("today", table, "replace")
                    connection.commit()
            tables = ("--query", "SELECT * FROM today", "--table", "scores")
            for name, (source, out, *options) in {
                "Local Parquet": (folder / "rows.parquet", folder / "scores.parquet"),
                "S3 (moto)": ("s3://lake/rows.parquet", "s3://lake/scores.parquet"),
                "PostgreSQL": (uri, uri, *tables),
                "SQLite": (f"sqlite:///{file}", f"sqlite:///{file}", *tables),
            }.items():
                usages.setdefault(name, []).append(
                    run("xf-score", model, source, "--out", out, *options)
                )
    for name, own in usages.items():
        seconds, local = own[-1].seconds, usages["Local Parquet"][-1].seconds
        row(
            [
                name,
                f"{_SIZES[-1] / seconds:,.0f}",
                f"{local / seconds:.0%}",
                *(f"{u.peak_megabytes:.0f}" for u in own),
            ]
        )


def triton(model: Path, folder: Path, rows: pa.Table) -> None:
    """Halfway through, another model is exported as the second version."""
    shutil.rmtree(repository := folder / "repository", ignore_errors=True)
    later = synthetic.model(folder / "later" / model.name, rows, "default", epochs=2).folder
    export_model(model, triton=repository)
    expected = {
        str(i + 1): Predictor.load(own).predict_proba(rows)[:, 1]
        for i, own in enumerate((model, later))
    }
    predictor = Predictor.load(model)
    requests = [inputs_of(rows[i : i + 1], predictor.columns) for i in range(200)]
    polling = ("--model-control-mode=poll", "--repository-poll-secs=1", "--log-info=false")
    with servers.triton(repository, *polling) as (_, address):
        threading.Timer(_SECONDS / 2, export_model, [later], {"triton": repository}).start()
        end = time.monotonic() + _SECONDS
        answers = crowd(address, model.name, requests, _N_CLIENTS, lambda: time.monotonic() > end)
    served = [(i, own) for i, _, own in answers if not isinstance(own, Exception)]
    versions, output = (
        [own.get_response().model_version for _, own in served],
        f"probability_{predictor.classes[1]}",
    )
    n_wrong = sum(
        own.as_numpy(output).item() != expected[v][i]
        for (i, own), v in zip(served, versions, strict=True)
    )
    median, tail = np.quantile([1e3 * seconds for _, seconds, _ in answers], [0.5, 0.99])
    heading("Requests/s", "Median, ms", "p99, ms", "By the new version", "Wrong", "Lost")
    row(
        [
            f"{len(served) / _SECONDS:,.0f}",
            f"{median:.0f}",
            f"{tail:.0f}",
            f"{versions.count('2'):,}",
            n_wrong,
            len(answers) - len(served),
        ]
    )


@click.command(help=__doc__)
@work_option
def main(work: Path) -> None:
    folder, rows = work / "deployment", synthetic.table(2_000, 22, 6)
    model = synthetic.model(folder / "model", rows, "default").folder
    sources(model, folder)
    triton(model, folder, rows)


if __name__ == "__main__":
    main()
