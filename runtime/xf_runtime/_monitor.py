"""Running counts over every row scored, from which the report is made."""

import os
import threading
import weakref
from collections import Counter
from typing import Any

import numpy as np

from xf_runtime._arrays import MISSING_CODE, UNSEEN_CODE, Codes, Encoded, Floats, Integers
from xf_runtime._card import Card
from xf_runtime._drift import count_codes, count_numbers, count_predictions, fold_tails, psi

Repairs = Counter[tuple[str, str]]
"""Cells that the encoder had to mend, by column name and by "unparsable" or "recased"."""

_Counts = tuple[Integers, Integers, Integers]
_FEW_ROWS = 16
_MOST_WAITING = 32  # calls
_monitors: "weakref.WeakSet[Monitor]" = weakref.WeakSet()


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
        self.lock = threading.Lock()
        _monitors.add(self)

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
            count_predictions(outputs, self._prediction_edges),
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

    def report(self) -> dict[str, Any]:
        with self.lock:
            self._count_waiting()
            n_rows = int(self._predictions.sum())
            columns = self._number_columns() | self._category_columns()
            return {
                "rows": n_rows,
                "seconds": self._seconds,
                "rows_per_second": n_rows / self._seconds if self._seconds else 0.0,
                "columns": {name: columns[name] for name in self._schema.names},
                "prediction_drift": psi(self._reference.prediction_counts, self._predictions),
            }

    def _number_columns(self) -> dict[str, dict[str, Any]]:
        columns, index = {}, 0
        for column in self._schema.numeric:
            counts = self._numbers[index]  # a date is judged by its first part, the instant
            expected = np.array(self._reference.number_counts[index])
            index += len(column.features)
            unparsable = self._repairs[column.name, "unparsable"]
            columns[column.name] = {
                "kind": column.kind,
                "missing": int(counts[0]) - unparsable,
                "unseen": 0,
                "recased": 0,
                "unparsable": unparsable,
                "clamped": int(counts[1] + counts[-1]),
                "drift": psi(fold_tails(expected), fold_tails(counts)),
            }
        return columns

    def _category_columns(self) -> dict[str, dict[str, Any]]:
        return {
            column.name: {
                "kind": column.kind,
                "missing": int(counts[MISSING_CODE]),
                "unseen": int(counts[UNSEEN_CODE]),
                "recased": self._repairs[column.name, "recased"],
                "unparsable": 0,
                "clamped": 0,
                "drift": psi(expected, counts),
            }
            for column, expected, counts in zip(
                self._schema.categorical, self._reference.code_counts, self._codes, strict=True
            )
        }


def _renew_locks() -> None:
    """A lock that another thread held during a fork would stay held in the child for ever."""
    for monitor in _monitors:
        monitor.lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_locks)
