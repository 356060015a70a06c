"""What `--data` is for: a sample of real rows, and the background that is made of it."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from xf_runtime._base import (
    MIN_TRAINING_ROWS,
    BackendError,
    Doubles,
    Encoded,
    InputError,
    ModelError,
    Place,
)
from xf_runtime._format import ENGINE_BACKENDS, PRECISIONS, EngineFile, GraphFile
from xf_runtime._schema import Encoder, Schema
from xf_runtime._tables import ReadOptions, Request, find_files, read_files
from xf_runtime._tasks import is_labelled

_MOST_ROWS = 20_000


def sample_rows(
    schema: Schema, data: Place, reading: ReadOptions, on_bad_value: str, *, with_target: bool
) -> tuple[Encoded, Doubles]:
    """Drawn evenly from the whole file, which may be sorted. Rows with a target come first."""
    encoder, random = Encoder(schema, on_bad_value), np.random.default_rng(0)
    request = Request([*schema.names, *[schema.task.target] * with_target])
    kept: Sequence[np.ndarray] = []
    for batch in read_files(find_files([data]), request, reading):
        rows = encoder.encode(batch)[0]
        truth = encoder.read_targets(batch) if with_target else np.zeros((len(rows), 1))
        draws = random.random(len(rows)) + ~is_labelled(truth)
        new: list[np.ndarray] = [draws, rows.numbers, rows.codes, truth]
        joined = [np.concatenate(pair) for pair in zip(kept, new, strict=True)] if kept else new
        lowest_draws = np.argsort(joined[0])[:_MOST_ROWS]
        kept = [part[lowest_draws] for part in joined]
    _, numbers, codes, truth = kept
    if len(truth) < MIN_TRAINING_ROWS:
        raise InputError(
            f"{data} has too few rows: {len(truth)}, and {MIN_TRAINING_ROWS} are needed."
        )
    return Encoded(numbers, codes), truth


def background_in(folder: Path) -> Encoded | None:
    """One that `--data` gave lives in the graphs alone, and must outlast the next export."""
    with suppress(ModelError):
        return GraphFile.read(folder).background()
    return None


def stored_graphs(folder: Path) -> dict[str, GraphFile]:
    """Return the graphs that the folder holds whole, by precision."""
    graphs = {}
    for precision in PRECISIONS:
        with suppress(ModelError):
            graphs[precision] = GraphFile.read(folder, precision)
    return graphs


def stored_engines(folder: Path) -> list[EngineFile]:
    """Return the engines that belong to the folder's graphs."""
    engines = []
    for backend in ENGINE_BACKENDS:
        with suppress(BackendError, ModelError):
            engines.append(EngineFile.read(folder, backend))
    return engines
