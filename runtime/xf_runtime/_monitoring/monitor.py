"""Running counts over every row scored, from which the report is made."""

import os
import threading
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from xf_runtime._base import Codes, Encoded, Floats, Integers
from xf_runtime._features import (
    ColumnEncoder,
    Generated,
    Histogram,
    Repairs,
    count_codes,
    count_numbers,
    psi,
)
from xf_runtime._format import Card
from xf_runtime._monitoring.drift import count_predictions
from xf_runtime._monitoring.ranges import Ranges

_Counts = tuple[Integers, Integers, Integers, Integers]
_FEW_ROWS = 16
_MAX_WAITING_CALLS = 32


class Monitor:
    def __init__(self, card: Card) -> None:
        self._card = card
        self._schema = card.schema
        self._ranges = Ranges(card)
        self._reference = reference = card.reference
        self._number_edges = np.array(reference.number_edges, np.float32).reshape(-1, 11)
        self._prediction_edges = np.array(reference.prediction_edges, np.float32)
        no_rows = card.probes.rows[:0]
        self._numbers = count_numbers(no_rows.numbers, self._number_edges)
        self._codes = count_codes(no_rows.codes)
        self._predictions = np.zeros(len(reference.prediction_counts), np.int64)
        self._n_far = np.zeros(len(card.schema.numeric), np.int64)
        self._repairs: Repairs = Counter()
        self._waiting: list[tuple[Floats, Codes, Floats]] = []
        self._seconds = 0.0
        self._locks: dict[int, threading.Lock] = {}

    @property
    def lock(self) -> threading.Lock:
        """The lock of this process. A lock that was held during a fork stays held in the child."""
        return self._locks.setdefault(os.getpid(), threading.Lock())

    def add(self, rows: Encoded, repairs: Repairs, outputs: Floats) -> None:
        """Count some scored rows. The arrays may be kept for a while, so must not be changed."""
        with self.lock:
            self._repairs.update(repairs)
            if len(rows) < _FEW_ROWS:  # counting one row costs as much as counting a hundred
                self._waiting.append((rows.numbers, rows.codes, outputs))
                if len(self._waiting) == _MAX_WAITING_CALLS:
                    self._count_waiting()
                return
        counts = self._count(rows.numbers, rows.codes, outputs)
        with self.lock:
            self._add(counts)

    def _count(self, numbers: Floats, codes: Codes, outputs: Floats) -> _Counts:
        histograms = count_numbers(numbers, self._number_edges)
        return (
            histograms,
            count_codes(codes),
            count_predictions(self._schema.task.central(outputs), self._prediction_edges),
            self._ranges.count(numbers, histograms),
        )

    @property
    def _totals(self) -> _Counts:
        return self._numbers, self._codes, self._predictions, self._n_far

    def _add(self, counts: Sequence[ArrayLike]) -> None:
        for total, new in zip(self._totals, counts, strict=True):
            total += np.asarray(new, np.int64).reshape(total.shape)
        self._ranges.warn(self._n_far, self._numbers)

    def _count_waiting(self) -> None:
        if self._waiting:
            self._add(self._count(*map(np.concatenate, zip(*self._waiting, strict=True))))
            self._waiting = []

    def add_time(self, seconds: float) -> None:
        with self.lock:
            self._seconds += seconds

    def to_json(self) -> dict[str, Any]:
        """Return the counts, for another process's monitor to `merge`."""
        with self.lock:
            self._count_waiting()
            counts = [total.tolist() for total in self._totals]
            return {
                "counts": counts,
                "repairs": list(self._repairs.items()),
                "seconds": self._seconds,
            }

    def merge(self, other: dict[str, Any]) -> None:
        with self.lock:
            self._add(other["counts"])
            self._repairs.update({tuple(key): count for key, count in other["repairs"]})
            self._seconds += other["seconds"]

    def report(self) -> dict[str, Any]:
        with self.lock:
            self._count_waiting()
            names = [part.target for part in self._schema.task.parts]
            scored = self._predictions.reshape(len(names), -1)
            trained = np.reshape(self._reference.prediction_counts, scored.shape)
            drifts = dict(zip(names, map(psi, trained, scored), strict=True))
            n_rows = int(scored[0].sum())
            return {
                "rows": n_rows,
                "seconds": self._seconds,
                "rows_per_second": n_rows / self._seconds if self._seconds else 0.0,
                "columns": self._columns(),
                "prediction_drift": max(drifts.values()),
                "prediction_drift_by_target": drifts,
            }

    def _columns(self) -> dict[str, dict[str, Any]]:
        """Return each column's counts and drift, with those of the features generated from it."""
        reference, schema = self._reference, self._schema
        pairs = zip(
            [*reference.number_counts, *reference.code_counts],
            [*self._numbers, *self._codes],
            strict=True,
        )
        histograms = [
            Histogram(np.array(trained), scored, reference.unseen_shares[i], i >= schema.n_numbers)
            for i, (trained, scored) in enumerate(pairs)
        ]
        reports = [(e, e.report(histograms[span], self._repairs)) for e, span in schema.encoders]
        by_column = {e.name: report for e, report in reports if isinstance(e, ColumnEncoder)}
        for encoder, report in reports:
            if not isinstance(encoder, Generated):
                continue
            for name in encoder.sources:
                by_column[name].setdefault("generated", {})[encoder.name] = report
            if len(encoder.sources) == 1:  # the feature is the same column, encoded another way
                column = by_column[encoder.sources[0]]
                column |= {k: v for k, v in report.items() if k.endswith("unseen")}
                column["drift"] = max(column["drift"], report["drift"])
        return {name: by_column[name] for name in schema.names}
