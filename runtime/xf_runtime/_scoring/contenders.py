"""The predictions that `xf-evaluate` compares, each put in the first model's terms."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xf_runtime._base import Flags, InputError
from xf_runtime._encoding import (
    Encoder,
    blank_missing,
    canonical,
    column_array,
    given_outputs,
    holds_numbers,
    learn_own_mark,
    loose_form,
    to_numpy,
    yes_or_no,
)
from xf_runtime._format import Schema, Target
from xf_runtime._scoring.overlap import Overlap
from xf_runtime._scoring.predictor import Predictor
from xf_runtime._tables import Batch

OF_LABELS = ("accuracy", "precision", "recall", "f1")


@dataclass
class Contender:
    name: str
    target: Target
    """What its outputs are measured as."""
    outputs: Callable[[Batch, Flags], NDArray[Any]]
    """For those of a batch's rows that count."""
    overlap: Overlap | None = None
    """For a model. A column has none."""

    @property
    def is_model(self) -> bool:
        return self.overlap is not None

    def gives_labels(self, outputs: NDArray[Any]) -> bool:
        """Return whether all these outputs are a column's decisions, which have no log loss."""
        return bool(self.target.classes and not self.is_model and np.isin(outputs, (0, 1)).all())


def of_model(name: str, predictor: Predictor, first: Target) -> Contender:
    own = predictor._schema.target
    spelled = [
        canonical(pa.array(map(str, t.classes), pa.string()), None).to_pylist()
        for t in (first, own)
    ]
    if sorted(spelled[0]) != sorted(spelled[1]):
        raise InputError(
            f"{name} cannot be compared with the first model: its target is {own.describe()}, and "
            f"the first's is {first.describe()}."
        )
    is_alike = bool(own.classes) or own.quantiles == first.quantiles
    overlap = Overlap(predictor._bundle.graph.card, first.name)

    def outputs(batch: Batch, counts: Flags) -> NDArray[Any]:
        pieces = list(predictor._stream([batch]))
        ends = np.cumsum([len(piece.rows) for piece in pieces])
        for piece, is_counted in zip(pieces, np.split(counts, ends[:-1]), strict=True):
            overlap.add(piece.batch, piece.rows, is_counted)
        found = np.concatenate([piece.outputs for piece in pieces])[counts]
        if own.classes:
            return found[:, list(map(spelled[1].index, spelled[0]))]
        found = found if is_alike else own.outputs.central(found)
        return found.astype(np.float64) + (own.origin - first.origin)

    if len(own.classes) == 2:  # its own threshold, as one for the first model's positive class
        place = spelled[1].index(spelled[0][first.measured_class])
        first = replace(first, threshold=own.with_positive(place).threshold)
    return Contender(name, first if is_alike else _of_one_value(first), outputs, overlap)


def of_columns(names: Sequence[str], schema: Schema, sample: Batch) -> list[Contender]:
    """Each holds values, labels or the positive class's probability; or all, a class's each."""
    target = replace(schema.target, threshold=None)
    for name in names:
        learn_own_mark(sample, name)
    if not target.classes:
        target = _of_one_value(target)
    if len(target.classes) == len(names) > 2:
        return [Contender(", ".join(names), target, partial(given_outputs, names, target))]
    return [Contender(name, target, _reader(name, schema, target, sample)) for name in names]


def _reader(
    name: str, schema: Schema, target: Target, sample: Batch
) -> Callable[[Batch, Flags], NDArray[Any]]:
    """Return the way to read a column: as the classes' labels, as yes and no, or as numbers."""
    as_labels = partial(_labels, name, schema)
    if len(target.classes) != 2:
        return as_labels if target.classes else partial(given_outputs, [name], target)
    cells = blank_missing(canonical(column_array(sample, name).unique(), None)).drop_null()
    is_numeric, has_labels = holds_numbers(name, [sample]), False
    with suppress(InputError):
        as_labels(sample, np.zeros(len(sample.table), np.bool_))
        has_labels = True
    # A batch of zeros and ones may be followed by probabilities, and they mean the same.
    if has_labels and not (
        is_numeric and set(cells.to_pylist()) <= {"0", "1"} and _is_binary(target)
    ):
        return as_labels
    if is_numeric or not len(cells):
        return partial(given_outputs, [name], target)
    if np.isnan(list(map(yes_or_no, cells.to_pylist()))).any():
        return as_labels  # which will name the cell that is no class
    return partial(_answers, name, target)


def _is_binary(target: Target) -> bool:
    """Whether its classes are 0 and 1, or false and true, with the usual one as positive."""
    labels = loose_form(canonical(pa.array(map(str, target.classes)), None)).to_pylist()
    return bool(labels[target.measured_class] == "1" and "0" in labels)


def _answers(name: str, target: Target, batch: Batch, counts: Flags) -> NDArray[Any]:
    """Return one-hot outputs, from a column that says yes or no to the positive class."""
    cells = column_array(batch, name).dictionary_encode(null_encoding="encode")
    answers = np.array(list(map(yes_or_no, cells.dictionary.to_pylist())))[to_numpy(cells.indices)]
    numbers = replace(batch, table=pa.table({name: pa.array(answers, from_pandas=True)}))
    return given_outputs([name], target, numbers, counts)


def _of_one_value(target: Target) -> Target:
    return replace(target, loss="", quantiles=()) if target.quantiles else target


def _labels(name: str, schema: Schema, batch: Batch, counts: Flags) -> NDArray[Any]:
    places = Encoder(replace(schema, target=replace(schema.target, name=name))).encode_target(batch)
    if (is_gap := np.isnan(places) & counts).any():
        raise InputError(
            f"{batch.place(int(is_gap.argmax()), name)}: every row needs a prediction."
        )
    return np.asarray(places[counts, None] == np.arange(len(schema.target.classes)), np.float32)
