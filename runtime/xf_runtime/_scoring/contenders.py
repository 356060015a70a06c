"""The predictions that `xf-evaluate` compares, each put in the first model's terms."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xf_runtime._base import Flags, InputError
from xf_runtime._encoding import Encoder, canonical, given_outputs, holds_numbers, learn_own_mark
from xf_runtime._format import Schema, Target
from xf_runtime._scoring.predictor import Predictor
from xf_runtime._tables import Batch

_OF_LABELS = ("accuracy", "precision", "recall", "f1")


@dataclass
class Contender:
    name: str
    target: Target
    """What its outputs are measured as."""
    outputs: Callable[[Batch, Flags], NDArray[Any]]
    """For those of a batch's rows that count."""
    is_model: bool
    metrics: Sequence[str] | None = None
    """The only ones that it can be judged by, if it cannot by all."""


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

    def outputs(batch: Batch, counts: Flags) -> NDArray[Any]:
        found = np.concatenate([piece.outputs for piece in predictor._stream([batch])])[counts]
        if own.classes:
            return found[:, list(map(spelled[1].index, spelled[0]))]
        found = found if is_alike else own.outputs.central(found)
        return found.astype(np.float64) + (own.origin - first.origin)

    target = replace(first, threshold=own.threshold) if is_alike else _of_one_value(first)
    return Contender(name, target, outputs, is_model=True)


def of_columns(names: Sequence[str], schema: Schema, sample: Batch) -> list[Contender]:
    """Each holds values, labels or the second class's probability; or all, a class's each."""
    target = replace(schema.target, threshold=None)
    for name in names:
        learn_own_mark(sample, name)
    if not target.classes:
        target = _of_one_value(target)
    if len(target.classes) == len(names) > 2:
        return [Contender(", ".join(names), target, partial(given_outputs, names, target), False)]
    return [
        Contender(name, target, partial(_labels, name, schema), False, _OF_LABELS)
        if len(target.classes) > 2 or (target.classes and not holds_numbers(name, [sample]))
        else Contender(name, target, partial(given_outputs, [name], target), False)
        for name in names
    ]


def _of_one_value(target: Target) -> Target:
    return replace(target, loss="", quantiles=()) if target.quantiles else target


def _labels(name: str, schema: Schema, batch: Batch, counts: Flags) -> NDArray[Any]:
    places = Encoder(replace(schema, target=replace(schema.target, name=name))).encode_target(batch)
    if (is_gap := np.isnan(places) & counts).any():
        raise InputError(
            f"{batch.place(int(is_gap.argmax()), name)}: every row needs a prediction."
        )
    return np.asarray(places[counts, None] == np.arange(len(schema.target.classes)), np.float32)
