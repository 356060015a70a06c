"""What an export reads besides the weights: a sample of `--data`, and earlier exports."""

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
    """Return encoded rows and their targets, drawn uniformly since the file may be sorted.

    Rows that have a target are preferred.
    """
    encoder = Encoder(schema, on_bad_value)
    random = np.random.default_rng(0)
    request = Request([*schema.names, *(schema.task.target_columns if with_target else ())])
    kept: Sequence[np.ndarray] = []
    for batch in read_files(find_files([data]), request, reading):
        rows = encoder.encode(batch)[0]
        y_true = encoder.read_targets(batch) if with_target else np.zeros((len(rows), 1))
        draws = random.random(len(rows)) + ~is_labelled(y_true)
        new: list[np.ndarray] = [draws, rows.numbers, rows.codes, y_true]
        joined = [np.concatenate(pair) for pair in zip(kept, new, strict=True)] if kept else new
        lowest_draws = np.argsort(joined[0])[:_MOST_ROWS]
        kept = [part[lowest_draws] for part in joined]
    _, numbers, codes, y_true = kept
    if len(y_true) < MIN_TRAINING_ROWS:
        raise InputError(
            f"{data} has too few rows: {len(y_true)}, and {MIN_TRAINING_ROWS} are needed."
        )
    return Encoded(numbers, codes), y_true


def background_in(folder: Path) -> Encoded | None:
    """Return the background in the folder's graph, if there is one.

    A background that came from `--data` is stored only in the graphs, and must survive the next
    export.
    """
    with suppress(ModelError):
        return GraphFile.read(folder).background()
    return None


def stored_graphs(folder: Path) -> dict[str, GraphFile]:
    """Return the folder's undamaged graphs, by precision."""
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
