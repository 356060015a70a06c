"""Predicting one of two classes: the positive class, the threshold, and the metrics of each."""

import logging
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xf_runtime._base import Doubles, Flags, Floats, InputError, Integers, opt, quoted, worded
from xf_runtime._cells import (
    blank_missing,
    canonical,
    column_array,
    holds_numbers,
    loose_form,
    to_numpy,
)
from xf_runtime._tables import Batch
from xf_runtime._tasks.classes import SMALLEST_PROBABILITY, TINY_SHARE, Classes
from xf_runtime._tasks.metrics import N_RANKS, Metrics, RowTerms
from xf_runtime._tasks.polarity import yes_or_no
from xf_runtime._tasks.task import Label, ReadOutputs, Task

logger = logging.getLogger(__name__)

_LOGIT_RANGE = 32.0  # of the ranks, to each side of zero
_FEWEST_EXPECTED = 5  # warn if a class with this many expected rows is never predicted
_TABLE_SHARES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9)  # of rows predicted positive


class TwoClasses(Classes):
    """Binary classification. The link is the sigmoid of one logit, written as a softmax.

    onnxruntime's Sigmoid is coarse in the tails, where it would tie or misorder confident rows.
    """

    kind = family = "binary"
    usual_loss = "binary cross entropy"
    spread = (-0.5, 0.5)

    def decide(self, outputs: NDArray[Any]) -> Integers:
        if self.threshold is None:
            return super().decide(outputs)
        is_positive = outputs[:, self.measured_class].astype(np.float64) >= self.threshold
        return np.where(is_positive, self.measured_class, 1 - self.measured_class)

    def explained(self, outputs: Floats, classes: Integers) -> Doubles:
        logs = np.log(outputs.clip(TINY_SHARE), dtype=np.float64)
        return np.asarray((logs[:, 1] - logs[:, 0]) * (2 * classes - 1))

    def is_explained_by_logits(self, index: int | None) -> bool:
        return True

    def usual_classes(self, outputs: Floats) -> Integers:
        return np.full(len(outputs), self.measured_class)

    def oriented(self, y_true: Doubles, outputs: NDArray[Any]) -> tuple[Doubles, NDArray[Any]]:
        """Return 1 for each positive row, and the probabilities with the positive class second."""
        y = y_true[:, 0]
        return (y, outputs) if self.measured_class else (1 - y, outputs[:, ::-1])

    @property
    def measured_label(self) -> Label:
        return self.classes[self.measured_class]

    def require_positive(self, purpose: object, option: object) -> None:
        if self.positive is None:
            first, second = map(quoted, self.classes)
            raise InputError(
                f"{purpose} could be about either {first} or {second}. Name the class with "
                f"{option}."
            )

    def with_positive(self, label: object, option: object) -> Self:
        threshold = self.threshold
        index = self.class_index(label, option)
        if threshold is not None and index != self.measured_class:
            threshold = math.nextafter(1 - threshold, 2)
        return replace(self, positive=index, threshold=threshold)

    def with_threshold(self, threshold: float, positive_option: object) -> Self:
        self.require_positive(opt.threshold, positive_option)
        return replace(self, threshold=float(threshold))

    def count_decisions(self, outputs: Floats) -> Doubles:
        """Return the predicted and the expected number of rows of each class, [2, 2]."""
        expected = [shares.sum() for shares in outputs.T]
        return np.array([np.bincount(self.decide(outputs), minlength=2), expected], np.float64)

    def never_predicted(self, counts: Doubles) -> list[Label]:
        predicted, expected = counts
        is_missed = (predicted == 0) & (expected >= _FEWEST_EXPECTED)
        return list(compress(self.classes, is_missed))

    def warn_of_decisions(self, counts: Doubles, rows: str) -> None:
        for label in self.never_predicted(counts):
            warn_of_unused_class(
                f"The class {quoted(label)} is never predicted: in none of the "
                f"{counts[0].sum():,.0f} {rows} does its probability pass the threshold."
            )

    @property
    def tuned_metrics(self) -> set[str]:
        return set() if self.threshold is None else {"accuracy", "precision", "recall", "f1"}

    def terms(self, y_true: Doubles, outputs: Doubles, centre: float = 0.0) -> RowTerms:
        is_predicted = self.decide(outputs) == self.measured_class
        y, oriented = self.oriented(y_true, outputs)
        return super().terms(y_true, outputs) | {
            "brier": np.square(oriented[:, 1] - y),
            "mean_prediction": oriented[:, 1],
            "mean_actual": y,
            "chosen": is_predicted,
            "found": is_predicted * y,
        }

    def metrics(self, means: dict[str, float], centre: float = 0.0) -> Metrics:
        others = dict(means)
        predicted, true_positives = others.pop("chosen"), others.pop("found")
        return {**others, **_decision_metrics(true_positives, predicted, means["mean_actual"])}

    def ranks(self, y_true: Doubles, outputs: Doubles) -> tuple[Integers, Integers]:
        y, outputs = self.oriented(y_true, outputs)
        logs = np.log(np.maximum(outputs, SMALLEST_PROBABILITY))
        share = np.clip((logs[:, 1] - logs[:, 0]) / (2 * _LOGIT_RANGE) + 0.5, 0, 1)
        return y.astype(np.int64), np.asarray(share * (N_RANKS - 1), np.int64)

    def tables(
        self, y_true: Doubles, outputs: NDArray[Any], weights: Doubles
    ) -> dict[str, list[Metrics]]:
        """Return the decision metrics at the model's threshold, and at some round thresholds."""
        y, outputs = self.oriented(y_true, outputs)
        scores, weights = outputs[:, 1].astype(np.float64), weights.astype(np.float64)
        cuts = set(map(_rounded, np.quantile(scores, 1 - np.array(_TABLE_SHARES)).tolist()))
        total, actual = float(weights.sum()), float(weights @ y)
        table: list[Metrics] = []
        for cut in sorted({*cuts, 0.5 if self.threshold is None else self.threshold}):
            predicted = float(weights @ (scores >= cut))
            true_positives = float(weights @ ((scores >= cut) * y))
            fpr = (predicted - true_positives) / (total - actual) if (y == 0).any() else None
            line: Metrics = {"threshold": cut, "predicted_share": predicted / total}
            line |= _decision_metrics(true_positives, predicted, actual)
            table.append(line | {"false_positive_rate": fpr})
        return {"thresholds": table}

    def _deciding_as(self, other: Classes) -> Task:
        return replace(self, threshold=other.with_positive(self.measured_label, "").threshold)

    def read_outputs(self, names: Sequence[str], batch: Batch, is_used: Flags) -> Doubles:
        """Return both classes' probabilities. A single column is that of the positive class."""
        outputs = super().read_outputs(names, batch, is_used)
        if len(names) > 1:
            return outputs
        return np.hstack([1 - outputs, outputs])[:, :: 1 if self.measured_class else -1]

    def output_readers(
        self, names: Sequence[str], sample: Batch
    ) -> list[tuple[str, Task, ReadOutputs]]:
        return [(n, replace(self, threshold=None), self._reader(n, sample)) for n in names]

    def _reader(self, name: str, sample: Batch) -> ReadOutputs:
        """Return the way to read a column: as the classes' labels, as yes and no, or as numbers."""
        as_labels = partial(self._read_labels, name)
        cells = blank_missing(canonical(column_array(sample, name).unique(), None)).drop_null()
        is_numeric = holds_numbers(name, [sample])
        has_labels = False
        with suppress(InputError):
            as_labels(sample, np.zeros(len(sample.table), np.bool_))
            has_labels = True
        # If the classes are 0 and 1, a batch of those may be followed by probabilities.
        labels = loose_form(pa.array(self.levels)).to_pylist()
        is_binary = labels[self.measured_class] == "1" and "0" in labels
        if has_labels and not (is_numeric and is_binary and set(cells.to_pylist()) <= {"0", "1"}):
            return as_labels
        if is_numeric or not len(cells):
            return partial(self.read_outputs, [name])
        if np.isnan(list(map(yes_or_no, cells.to_pylist()))).any():
            return as_labels  # its error will name the cell that is not a class
        return partial(self._read_answers, name)

    def _read_answers(self, name: str, batch: Batch, is_used: Flags) -> Doubles:
        """Return one-hot outputs, from a column that says yes or no to the positive class."""
        cells = column_array(batch, name).dictionary_encode(null_encoding="encode")
        answers = np.array(list(map(yes_or_no, cells.dictionary.to_pylist())))
        numbers = pa.array(answers[to_numpy(cells.indices)], from_pandas=True)
        return self.read_outputs([name], replace(batch, table=pa.table({name: numbers})), is_used)

    def check_direction(self, name: str, y_true: Doubles, outputs: Doubles) -> None:
        y = y_true[:, 0]
        if np.ptp(y) > 0 and outputs[y == 0, 1].mean() > outputs[y == 1, 1].mean():
            self.require_positive(f"Column {quoted(name)}", opt.positive)

    def describe(self) -> str:
        rule = "" if self.threshold is None else f" and a threshold of {self.threshold:.4g}"
        for_class = f" for {quoted(self.classes[0])}" if self.positive == 0 else ""
        return super().describe() + rule + for_class

    def output_facts(self) -> dict[str, Any]:
        rule = {"threshold": self.threshold, "positive": self.measured_label}
        return super().output_facts() | ({} if self.threshold is None else rule)


def _decision_metrics(true_positives: float, predicted: float, actual: float) -> Metrics:
    """Return precision, recall and F1, from the weight of true, predicted and actual positives."""
    return {
        "precision": true_positives / predicted if predicted else None,
        "recall": true_positives / actual if actual else None,
        "f1": 2 * true_positives / (predicted + actual) if predicted + actual else None,
    }


def _rounded(cut: float) -> float:
    """Round to two digits, counted from whichever of 0 and 1 is nearer."""
    return round(cut, 1 - math.floor(math.log10(max(min(cut, 1 - cut), 1e-5))))


def warn_of_unused_class(finding: str) -> None:
    advice = f"Use the probabilities, or choose a {opt.threshold} that suits."
    logger.warning("%s %s", finding, worded(advice))
