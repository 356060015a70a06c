"""From the histograms of scored rows to the report's counts and drift, for each column."""

import math
from typing import Any

import numpy as np

from xf_runtime._base import UNSEEN_CODE, Integers
from xf_runtime._encoding import KINDS, Repairs, tally_codes, tally_numbers
from xf_runtime._format import Card, Column, Cross, Derived
from xf_runtime._monitoring.drift import psi

COUNTS = ("missing", "unseen", "recased", "unparsable", "clamped")
_STANDARD_ERRORS = 3  # by which a share may pass the usual one by chance

Counts = dict[str, Any]


class Findings:
    """Describes each column, with the features that are made of it.

    Args:
        histograms: one for each of the schema's features.
    """

    def __init__(self, card: Card, histograms: list[Integers], repairs: Repairs) -> None:
        self._card, self._histograms, self._repairs = card, histograms, repairs
        self._trained = [*card.reference.number_counts, *card.reference.code_counts]
        self._n_rows = int(histograms[0].sum())

    def columns(self) -> dict[str, Counts]:
        schema = self._card.schema
        found = {column.name: self._column(column) for column in schema.columns}
        for place, made in schema.generated.items():
            counts = self._generated(place, made)
            for name in made.columns:
                found[name].setdefault("generated", {})[made.name] = counts
            if len(made.columns) == 1:  # it is the column itself, taken another way
                column = found[made.columns[0]]
                column |= {k: v for k, v in counts.items() if k.endswith("unseen")}
                column["drift"] = max(column["drift"], counts["drift"])
        return found

    def _column(self, column: Column) -> Counts:
        span, kind = self._card.schema.spans[column.name], KINDS[column.kind]
        counts = kind.tally(self._histograms[span.start])[0]
        counts |= {name: self._repairs[column.name, name] for name in ("recased", "unparsable")}
        counts["missing"] -= counts["unparsable"]
        found: Counts = {"kind": column.kind, **dict.fromkeys(COUNTS, 0), **counts}
        # A text is unseen if most of its terms are, which only its encoder can count.
        found |= self._unseen(span.start, found["unseen"] + self._repairs[column.name, "unseen"])
        if not kind.always_drifts:
            return found | {"drift": max(map(self._drift, range(span.start, span.stop)))}
        # Its values and its place in the calendar move on, but its share of gaps should not.
        both = self._trained[span.start], self._histograms[span.start]
        gaps = (np.array([counts[0], sum(counts[1:])]) for counts in both)
        return found | {"drift": self._drift(span.start), "gap_drift": psi(*gaps)}

    def _generated(self, place: int, made: Cross | Derived) -> Counts:
        tally = tally_numbers if place < self._card.schema.n_numbers else tally_codes
        counts = tally(self._histograms[place])[0]
        found = {"columns": list(made.columns), **counts, "drift": self._drift(place)}
        return found | self._unseen(place, counts.get("unseen", 0))

    def _unseen(self, place: int, n_unseen: int) -> Counts:
        excess = max(n_unseen / max(self._n_rows, 1) - self._allowed_share(place), 0.0)
        usual = self._card.usual_unseen_shares[place]
        return {"unseen": n_unseen, "usual_unseen": usual, "excess_unseen": excess}

    def _allowed_share(self, place: int) -> float:
        """Return the share of unseen cells that rows like the held-out ones may have by chance."""
        usual, n_trained = self._card.usual_unseen_shares[place], sum(self._trained[place])
        variance = usual * (1 - usual) * (1 / max(self._n_rows, 1) + 1 / max(n_trained, 1))
        return usual + _STANDARD_ERRORS * math.sqrt(variance)

    def _drift(self, place: int) -> float:
        trained, seen = np.array(self._trained[place]), self._histograms[place].copy()
        if place < self._card.schema.n_numbers:
            return psi(tally_numbers(trained)[1], tally_numbers(seen)[1])
        # The usual share of unseen levels is the far end of the long tail, which the last bin has.
        n_usual = min(seen[UNSEEN_CODE], int(self._allowed_share(place) * self._n_rows))
        for counts, n_moved in ((trained, trained[UNSEEN_CODE]), (seen, n_usual)):
            counts[-1] += n_moved
            counts[UNSEEN_CODE] -= n_moved
        return psi(trained, seen)
