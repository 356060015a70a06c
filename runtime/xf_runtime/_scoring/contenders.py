"""The predictions that `xf-evaluate` compares, each put in the first model's terms."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import starmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xf_runtime._base import Flags, Floats, InputError, opt
from xf_runtime._cells import learn_column_mark
from xf_runtime._scoring.overlap import Overlap
from xf_runtime._scoring.predictor import Predictor
from xf_runtime._tables import Batch
from xf_runtime._tasks import ReadOutputs, Task

LABEL_METRICS = ("accuracy", "precision", "recall", "f1")


@dataclass
class Contender:
    name: str
    task: Task
    """The task by which the outputs are measured."""
    outputs: ReadOutputs
    overlap: Overlap | None = None
    """A model's overlap with its training rows, or None for a column of predictions."""

    @property
    def is_model(self) -> bool:
        return self.overlap is not None

    def gives_labels(self, outputs: NDArray[Any]) -> bool:
        """Return whether all these outputs are a column's decisions, which have no log loss."""
        return bool(self.task.classes and not self.is_model and np.isin(outputs, (0, 1)).all())


def model_contender(name: str, predictor: Predictor, first: Task) -> Contender:
    task = predictor._schema.task
    select: Callable[[Floats], Floats] = np.asarray
    if len(first.parts) == 1:  # so a model of several targets is measured on one of them
        index = task.index_of(first.target, opt.target)
        task, select = task.parts[index], partial(task.outputs_of, index)
    comparable = first.comparable(task)
    if comparable is None:
        raise InputError(
            f"{name} cannot be compared with the first model: its target is {task.describe()}, and "
            f"the first's is {first.describe()}."
        )
    measured_as, convert = comparable
    overlap = Overlap(predictor._bundle.graph.card, first.target)

    def outputs(batch: Batch, is_used: Flags) -> NDArray[Any]:
        pieces = list(predictor._stream([batch]))
        ends = np.cumsum([len(piece.rows) for piece in pieces])
        for piece, is_counted in zip(pieces, np.split(is_used, ends[:-1]), strict=True):
            overlap.add(piece.batch, piece.rows, is_counted)
        return convert(select(np.concatenate([piece.outputs for piece in pieces])[is_used]))

    return Contender(name, measured_as, outputs, overlap)


def column_contenders(names: Sequence[str], task: Task, sample: Batch) -> list[Contender]:
    for name in names:
        learn_column_mark(sample, name)
    return list(starmap(Contender, task.output_readers(names, sample)))
