"""What the benchmarks share: running the commands, and keeping results so that a run can resume."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

Result = dict[str, Any]

work_option = click.option(
    "--work",
    type=click.Path(path_type=Path),
    default=Path("build/benchmarks"),
    show_default=True,
    help="Where models and results are kept. A result that is there is not measured again.",
)
data_argument = click.argument(
    "data", type=click.Path(exists=True, file_okay=False, path_type=Path)
)


@dataclass(frozen=True)
class Usage:
    seconds: float
    cpu_seconds: float
    peak_megabytes: float


def run(command: str, *arguments: object) -> Usage:
    """Run one of the installed commands, quietly."""
    start = time.perf_counter()
    executable = Path(sys.executable).with_name(command)
    process = subprocess.Popen([executable, *map(str, arguments), "--quiet"])
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise click.ClickException(f"{command} ended with status {process.returncode}.")
    return Usage(
        time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6
    )


def remembered(path: Path, measure: Callable[[], Result]) -> Result:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(".draft")
        draft.write_text(json.dumps(measure()))
        draft.replace(path)
    return json.loads(path.read_text())


def best_rates(
    work: dict[Any, tuple[Callable[[], object], int]], rounds: int = 5
) -> dict[Any, float]:
    """Items per second for each (call, items). They take turns, so noise falls on all alike."""
    rates = dict.fromkeys(work, 0.0)
    for _ in range(rounds):
        for name, (call, n_items) in work.items():
            start = time.perf_counter()
            call()
            rates[name] = max(rates[name], n_items / (time.perf_counter() - start))
    return rates


def row(cells: Sequence[object]) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def heading(*cells: str) -> None:
    print()
    row(cells)
    row(["---"] * len(cells))
