"""What the benchmarks share: running the commands, and keeping results so that a run can resume."""

import json
import resource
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
    """Run one of the installed commands, quietly.

    A child's peak memory starts from its parent's, so a small process stands between.
    """
    words = [str(Path(sys.executable).with_name(command)), *map(str, arguments), "--quiet"]
    ended = subprocess.run(
        [sys.executable, "-P", __file__, *words], stdout=subprocess.PIPE, check=False
    )
    if ended.returncode:
        raise click.ClickException(f"{command} ended with status {ended.returncode}.")
    return Usage(*json.loads(ended.stdout))


def _measure(words: Sequence[str]) -> int:
    start = time.perf_counter()
    status = subprocess.call(words, stdout=sys.stderr)
    seconds, usage = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    print(json.dumps([seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6]))
    return status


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


if __name__ == "__main__":
    sys.exit(_measure(sys.argv[1:]))
