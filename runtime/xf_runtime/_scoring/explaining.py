"""The options of an explanation, and the columns that it adds to the scores."""

import numbers
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from xf_runtime._backends import Kernel
from xf_runtime._base import Doubles, Encoded, Floats, InputError, ModelError, opt
from xf_runtime._format import GraphFile
from xf_runtime._schema import Schema
from xf_runtime._scoring.coalitions import Run, WalkedGame
from xf_runtime._scoring.shapley import Shapley
from xf_runtime._tasks import Label

_MOST_REASONS = 100
_EFFORTS = (0.01, 10_000)


@dataclass(frozen=True, kw_only=True)
class ExplainOptions:
    explain: bool = False
    reasons: int = 0
    label: Label | None = None
    effort: float = 1.0

    def __post_init__(self) -> None:
        if not (isinstance(self.reasons, numbers.Integral) and 0 <= self.reasons <= _MOST_REASONS):
            raise InputError(
                f"{opt.reasons} must be from 0 to {_MOST_REASONS}; got {self.reasons!r}."
            )
        if not (
            isinstance(self.effort, numbers.Real) and _EFFORTS[0] <= self.effort <= _EFFORTS[1]
        ):
            raise InputError(
                f"{opt.effort} must be from {_EFFORTS[0]} to {_EFFORTS[1]:,}; got {self.effort!r}."
            )
        if not self and (self.label is not None or self.effort != 1):
            raise InputError(
                f"{opt.label} and {opt.effort} are for {opt.explain} or {opt.reasons}."
            )

    def __bool__(self) -> bool:
        return bool(self.explain or self.reasons)

    def columns(self, schema: Schema) -> list[str]:
        reasons = [f"reason_{i + 1}" for i in range(self.reasons)]
        if not self.explain:
            return reasons
        return ["base", *(f"contribution_{name}" for name in schema.names), *reasons]

    def arrays(self, schema: Schema, values: Doubles) -> list[pa.Array]:
        """Return an array for each of `columns`, from `values` [rows, 1 + n_columns].

        A column that did not raise the score is never given as a reason.
        """
        arrays = list(map(pa.array, np.ascontiguousarray(values.T))) if self.explain else []
        if not self.reasons:
            return arrays
        padded = np.pad(values[:, 1:], ((0, 0), (0, self.reasons)))
        ranked = np.argsort(-padded, axis=1, kind="stable")[:, : self.reasons]
        names = pa.array(schema.names)
        is_none = np.take_along_axis(padded, ranked, axis=1) <= 0
        return arrays + [
            names.take(pa.array(indices, mask=mask))
            for indices, mask in zip(ranked.T, is_none.T, strict=True)
        ]


class Explainer:
    """A function from rows and their outputs to explanations, for one model and one request."""

    def __init__(
        self,
        graph: GraphFile,
        schema: Schema,
        asked: ExplainOptions,
        run: Run,
        kernel: Kernel | None = None,
        n_threads: int = 1,
    ) -> None:
        """Check, before any row is read, that the model can give what is asked.

        `schema` is the graph's, with any positive class that the caller has named. `kernel` is
        the one behind `run`, if that is native.
        """
        self._class = None
        if (background := graph.background()) is None:
            raise ModelError(
                f"{graph.name} has no background to explain against. Give it one, from rows like "
                "those that it was trained on: xf-export DIR --data FILE"
            )
        if asked.label is not None:
            self._class = schema.task.class_index(asked.label, opt.label)
        else:
            schema.task.require_one_target("An explanation", opt.label)
            if asked.reasons:
                schema.task.require_positive(opt.reasons, opt.label)
        self.asked, self._task = asked, schema.task
        kernels = [kernel] if kernel else []
        if kernel and schema.task.is_explained_by_logits(self._class):
            kernels = kernel.members()  # each with permutations of its own, which lowers the error
        games = [WalkedGame(schema, each, n_threads) for each in kernels]
        self._shapley = Shapley(schema, background, run, asked.effort, games, asked.reasons)
        self.runs_per_row = self._shapley.runs_per_row

    def __call__(self, rows: Encoded, outputs: Floats) -> Doubles:
        classes = self._task.usual_classes(outputs)
        if self._class is not None:
            classes = np.full_like(classes, self._class)
        return self._shapley(rows, outputs, classes)
