"""Peak memory of scoring and of training, at two numbers of rows."""

from functools import partial
from pathlib import Path

import click
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from benchmarks import synthetic
from benchmarks.harness import Result, heading, remembered, row, run, work_option

_BLOCK_ROWS = 100_000


def write_table(path: Path, n_rows: int, n_columns: int) -> None:
    block = synthetic.table(min(n_rows, _BLOCK_ROWS), n_columns * 4 // 5, n_columns // 5)
    n_blocks = n_rows // len(block)
    if path.suffix == ".parquet":
        pq.write_table(pa.concat_tables([block] * n_blocks), path)
        return
    pyarrow.csv.write_csv(block, path)
    body = path.read_bytes().partition(b"\n")[2]
    with path.open("ab") as file:
        file.writelines([body] * (n_blocks - 1))


def peak(command: str, path: Path, n_rows: int, n_columns: int, *arguments: object) -> Result:
    write_table(path, n_rows, n_columns)
    try:
        return {"peak": run(command, *arguments).peak_megabytes, "file": path.stat().st_size / 1e6}
    finally:
        path.unlink()


@click.command(help=__doc__)
@work_option
def main(work: Path) -> None:
    work /= "memory"
    work.mkdir(parents=True, exist_ok=True)
    # A tiny network: chunks are sized in bytes, so a larger one takes more time but no more memory.
    tiny = ("d_model = 8", "n_layers = 1", "epochs = 1", "members = 1", "max_features = 300")
    (work / "tiny.toml").write_text("\n".join(tiny))
    heading("Command", "Input", "Rows", "File, MB", "Peak, MB")

    def report(command: str, suffix: str, n_rows: int, n_columns: int, *arguments: object) -> None:
        path = work / f"rows.{suffix}"
        arguments = tuple(path if argument is ... else argument for argument in arguments)
        result = work / f"{command}-{suffix}-{n_rows}-{n_columns}.json"
        found = remembered(result, partial(peak, command, path, n_rows, n_columns, *arguments))
        row(
            [
                command,
                f"{suffix}, {n_columns} columns",
                f"{n_rows:,}",
                f"{found['file']:,.0f}",
                f"{found['peak']:,.0f}",
            ]
        )

    training = (..., "--target", "y", "--overwrite", "--out")
    for suffix, n_rows in (
        ("parquet", 1_000),
        ("parquet", 100_000),
        ("parquet", 1_000_000),
        ("csv", 1_000_000),
    ):
        report(
            "xf-train",
            suffix,
            n_rows,
            50,
            *training,
            work / "model",
            "--time-limit",
            30 if n_rows > 1e5 else 15,
        )
    for n_columns in (50, 300):
        model = work / f"model-{n_columns}"
        if not model.exists():
            path = work / "few.parquet"
            peak(
                "xf-train",
                path,
                200,
                n_columns,
                path,
                *training[1:],
                model,
                "--config",
                work / "tiny.toml",
            )
        for suffix in ("csv", "parquet"):
            for n_rows in (200_000, 2_000_000):
                report(
                    "xf-score",
                    suffix,
                    n_rows,
                    n_columns,
                    model,
                    ...,
                    "--out",
                    work / f"scores.{suffix}",
                )


if __name__ == "__main__":
    main()
