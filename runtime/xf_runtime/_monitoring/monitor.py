"""Running counts over every row scored, from which the report is made."""

import os
import threading
from collections import Counter
from typing import Any

import numpy as np

from xf_runtime._base import Codes, Encoded, Floats, Integers
from xf_runtime._encoding import KINDS, Repairs, count_codes, count_numbers
from xf_runtime._format import Card, Column
from xf_runtime._monitoring.drift import count_predictions, psi

COUNTS = ("missing", "unseen", "recased", "unparsable", "clamped")
_Counts = tuple[Integers, Integers, Integers]
_FEW_ROWS = 16
_MOST_WAITING = 32  # calls


class Monitor:
    def __init__(self, card: Card) -> None:
        self._schema = card.schema
        self._reference = reference = card.reference
        self._number_edges = np.array(reference.number_edges, np.float32).reshape(-1, 11)
        self._prediction_edges = np.array(reference.prediction_edges, np.float32)
        nothing = card.probes.rows[:0]
        self._numbers = count_numbers(nothing.numbers, self._number_edges)
        self._codes = count_codes(nothing.codes)
        self._predictions = np.zeros(len(reference.prediction_counts), np.int64)
        self._repairs: Repairs = Counter()
        self._waiting: list[tuple[Floats, Codes, Floats]] = []
        self._seconds = 0.0
        self._locks: dict[int, threading.Lock] = {}

    @property
    def lock(self) -> threading.Lock:
        """One for each process: a lock that was held during a fork stays held in the child."""
        return self._locks.setdefault(os.getpid(), threading.Lock())

    def add(self, rows: Encoded, repairs: Repairs, outputs: Floats) -> None:
        """It may keep the arrays for a while, so they must not be changed."""
        with self.lock:
            self._repairs.update(repairs)
            if len(rows) < _FEW_ROWS:  # counting one row costs as much as counting a hundred
                self._waiting.append((rows.numbers, rows.codes, outputs))
                if len(self._waiting) == _MOST_WAITING:
                    self._count_waiting()
                return
        counts = self._count(rows.numbers, rows.codes, outputs)
        with self.lock:
            self._add(counts)

    def _count(self, numbers: Floats, codes: Codes, outputs: Floats) -> _Counts:
        return (
            count_numbers(numbers, self._number_edges),
            count_codes(codes),
            count_predictions(self._schema.target.outputs.central(outputs), self._prediction_edges),
        )

    def _add(self, counts: _Counts) -> None:
        for total, new in zip((self._numbers, self._codes, self._predictions), counts, strict=True):
            total += new

    def _count_waiting(self) -> None:
        if self._waiting:
            self._add(self._count(*map(np.concatenate, zip(*self._waiting, strict=True))))
            self._waiting = []

    def add_time(self, seconds: float) -> None:
        with self.lock:
            self._seconds += seconds

    def to_json(self) -> dict[str, Any]:
        """Its counts, for another process's monitor to `merge`."""
        with self.lock:
            self._count_waiting()
            counts = [own.tolist() for own in (self._numbers, self._codes, self._predictions)]
            return {
                "counts": counts,
                "repairs": list(self._repairs.items()),
                "seconds": self._seconds,
            }

    def merge(self, other: dict[str, Any]) -> None:
        with self.lock:
            for total, new in zip(
                (self._numbers, self._codes, self._predictions), other["counts"], strict=True
            ):
                total += np.array(new, np.int64).reshape(total.shape)
            self._repairs.update({tuple(key): count for key, count in other["repairs"]})
            self._seconds += other["seconds"]

    def report(self) -> dict[str, Any]:
        with self.lock:
            self._count_waiting()
            n_rows = int(self._predictions.sum())
            return {
                "rows": n_rows,
                "seconds": self._seconds,
                "rows_per_second": n_rows / self._seconds if self._seconds else 0.0,
                "columns": {column.name: self._describe(column) for column in self._schema.columns},
                "prediction_drift": psi(self._reference.prediction_counts, self._predictions),
            }

    def _describe(self, column: Column) -> dict[str, Any]:
        feature, tally = self._schema.spans[column.name].start, KINDS[column.kind].tally
        trained = (*self._reference.number_counts, *self._reference.code_counts)[feature]
        n_numbers = self._schema.n_numbers
        seen = self._numbers[feature] if feature < n_numbers else self._codes[feature - n_numbers]
        counts, bins = tally(seen)
        counts |= {
            repair: self._repairs[column.name, repair] for repair in ("recased", "unparsable")
        }
        counts["missing"] -= counts["unparsable"]
        drift = psi(tally(np.array(trained))[1], bins)
        found = {"kind": column.kind, **dict.fromkeys(COUNTS, 0), **counts, "drift": drift}
        if KINDS[column.kind].always_drifts:  # its values move on, but its share of gaps should not
            gaps = [np.array([own[0], sum(own[1:])]) for own in (trained, seen)]
            found["gap_drift"] = psi(*gaps)
        return found
