"""What `--data` is for: a sample of real rows, and the background that is made of it."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from xf_export._onnx import with_background
from xf_runtime._base import (
    MIN_TRAINING_ROWS,
    BackendError,
    Doubles,
    Encoded,
    InputError,
    ModelError,
    Place,
)
from xf_runtime._encoding import Encoder
from xf_runtime._format import ENGINE_BACKENDS, PRECISIONS, EngineFile, GraphFile, Schema
from xf_runtime._tables import ReadOptions, Request, find_files, read_files

_MOST_ROWS = 20_000


def sample_rows(
    schema: Schema, data: Place, reading: ReadOptions, on_bad_value: str, *, with_target: bool
) -> tuple[Encoded, Doubles]:
    """Drawn evenly from the whole file, which may be sorted. Rows with a target come first."""
    encoder, random = Encoder(schema, on_bad_value), np.random.default_rng(0)
    request = Request([*schema.names, *[schema.target.name] * with_target])
    kept: Sequence[np.ndarray] = []
    for batch in read_files(find_files([data]), request, reading):
        rows = encoder.encode(batch)[0]
        truth = encoder.encode_target(batch) if with_target else np.zeros(len(rows))
        draws = random.random(len(rows)) + np.isnan(truth)
        new: list[np.ndarray] = [draws, rows.numbers, rows.codes, truth - schema.target.origin]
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


def given_background(folder: Path, background: Encoded) -> tuple[list[GraphFile], list[EngineFile]]:
    """The folder's graphs with that background, and the engines that were built from them."""
    graphs, engines = [], []
    for precision in PRECISIONS:
        with suppress(ModelError):
            graphs.append(with_background(GraphFile.read(folder, precision), background))
    for backend in ENGINE_BACKENDS:
        with suppress(BackendError, ModelError):
            engines.append(EngineFile.read(folder, backend))
    return graphs, engines
