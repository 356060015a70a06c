"""Detecting that a model was trained on the rows that it is being evaluated on."""

from dataclasses import replace

import numpy as np

from xf_runtime._base import Encoded, Flags
from xf_runtime._format import N_BUCKETS, Card, hash_rows, signed_counts
from xf_runtime._schema import Encoder
from xf_runtime._tables import Batch

_MOST_LEARNED = 0.2  # of the rows
_STANDARD_ERRORS = 3.3  # so that fresh rows are suspected once in two thousand times


class Overlap:
    """A sketch of a table's rows, to compare with the sketch of a model's training rows.

    Args:
        target: the name of the table's target, which need not be the model's.
    """

    def __init__(self, card: Card, target: str) -> None:
        self._schema = replace(
            card.schema, task=replace(card.task.without_queries(), target=target)
        )
        self._sketch, self._encoder = card.provenance.sketch, Encoder(self._schema)
        self._counts, self._n_rows = np.zeros(N_BUCKETS), 0

    def add(self, batch: Batch, rows: Encoded, is_counted: Flags) -> None:
        if self._sketch and set(self._schema.task.target_columns) <= set(batch.table.column_names):
            y_true = self._encoder.read_targets(batch)
            self._counts += signed_counts(hash_rows(self._schema, rows, y_true)[is_counted])
            self._n_rows += int(is_counted.sum())

    def warning(self, model: str) -> str | None:
        """Return a warning if the model was clearly trained on over a fifth of the rows."""
        if not self._sketch or not self._n_rows:
            return None
        share, error = self._sketch.share_of(self._counts, self._n_rows)
        if share <= max(_MOST_LEARNED, _STANDARD_ERRORS * error):
            return None
        return (
            f"{model} has learned from about {min(share, 1):.0%} of these rows, so its figures "
            "flatter it. Judge it on rows that it has not seen"
        )
