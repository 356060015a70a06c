"""Ordering the rows of each query. A row's score still depends on that row alone."""

import hashlib
import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xf_runtime._base import Doubles, Floats, Integers, quoted
from xf_runtime._cells import (
    Column,
    blank_missing,
    canonical,
    column_array,
    flags,
    refuse_first,
    shown_mark,
    to_numpy,
)
from xf_runtime._tables import Batch
from xf_runtime._tasks.metrics import Metrics, RowTerms, cutoff_of
from xf_runtime._tasks.task import Task
from xf_runtime._tasks.value import Value

_MOST_RELEVANT = 30


class Ranking(Value):
    """A score for each row, judged by the order that it gives to the rows of a query.

    `y_true` has two columns: the relevance, and a number that stands for the query.
    """

    kind = "ranking"
    usual_loss = "listwise"
    may_have_origin = False

    @classmethod
    def of(cls, task: Task, query: str) -> "Ranking":
        """Return the task of ranking by another task's target, within the column `query`."""
        # A positive class of 1 is a relevance as it stands, and higher grades may then join it.
        if task.measured_label not in (None, 1):
            return _RankingByClass(task.target, query=query, labels=task)
        spelling = ("unit", "missing", "as_fraction", "decimal_comma", "grouped", "cutoff")
        return cls(task.target, query=query, **{name: getattr(task, name) for name in spelling})

    @property
    def target_columns(self) -> list[str]:
        return [self.target, self.query]

    def without_queries(self) -> Task:
        return replace(Value(**asdict(self)), query="")

    def queries(self, y_true: Doubles) -> Integers:
        return np.unique(y_true[:, 1], return_inverse=True)[1]

    def read_targets(self, batch: Batch, numbers: Sequence[Column] = ()) -> Doubles:
        (relevance,) = self._relevance(batch, numbers).T
        complaint = f"is not a relevance, which is a number from 0 to {_MOST_RELEVANT}."
        refuse_first(batch, self.target, (relevance < 0) | (relevance > _MOST_RELEVANT), complaint)
        cells = column_array(batch, self.query)
        levels = blank_missing(canonical(cells, shown_mark(self.query, batch.source)))
        is_orphan = flags(levels.is_null()) & ~np.isnan(relevance)
        refuse_first(batch, self.query, is_orphan, "names no query. Every judged row needs one.")
        encoded = levels.fill_null("").dictionary_encode()
        keys = np.array(list(map(_key, encoded.dictionary.to_pylist())), np.float64)
        queries = np.where(np.isnan(relevance), np.nan, keys[to_numpy(encoded.indices)])
        return np.column_stack([relevance, queries])

    def _relevance(self, batch: Batch, numbers: Sequence[Column]) -> Doubles:
        return super().read_targets(batch, numbers)

    @property
    def loss_metric(self) -> str:
        return f"ndcg@{self.cutoff}"

    def measuring(self, metric: str | None) -> Task:
        return replace(self, cutoff=cutoff_of(metric) or self.cutoff)

    def terms(self, y_true: Doubles, outputs: Doubles, centre: float = 0.0) -> RowTerms:
        """Share each query's NDCG among its rows. A query with nothing relevant does not count."""
        queries, gains = self.queries(y_true), np.exp2(y_true[:, 0]) - 1
        found, ideal = (_dcg(queries, gains, by, self.cutoff) for by in (outputs[:, 0], gains))
        shares = (ideal > 0) / np.bincount(queries)
        return {
            "ndcg": (shares * found / np.where(ideal > 0, ideal, 1))[queries],
            "queries": shares[queries],
            "rmse": np.square(outputs[:, 0] - y_true[:, 0]),
        }

    def metrics(self, means: dict[str, float], centre: float = 0.0) -> Metrics:
        ndcg = means["ndcg"] / means["queries"] if means["queries"] else None
        return {self.loss_metric: ndcg, "rmse": math.sqrt(means["rmse"])}

    def comparable(self, other: Task) -> tuple[Task, Callable[[Floats], NDArray[Any]]] | None:
        if other.measured_label is not None:
            return self, lambda outputs: outputs[:, [other.measured_class]]
        return None if other.classes else (self, lambda found: other.predictions(found)[:, None])

    def describe(self) -> str:
        return f"{quoted(self.target)}: ranking within {quoted(self.query)}"

    def facts(self) -> dict[str, Any]:
        return super().facts() | {"rank_within": self.query}


@dataclass(frozen=True, kw_only=True)
class _RankingByClass(Ranking):
    """The ranking by which a model of two classes is judged: its positive rows are relevant."""

    labels: Task

    def without_queries(self) -> Task:
        return Value(self.target)

    def _relevance(self, batch: Batch, numbers: Sequence[Column]) -> Doubles:
        return abs(self.labels.read_targets(batch, numbers) + self.labels.measured_class - 1)


def _key(query: str) -> int:
    """Return a hash of a query's name, which is the same in every batch and exact in float64."""
    return int.from_bytes(hashlib.blake2b(query.encode(), digest_size=8).digest()) >> 11


def _dcg(queries: Integers, gains: Doubles, scores: Doubles, cutoff: int) -> Doubles:
    """Return each query's discounted cumulative gain. Rows that tie share their discounts."""
    order = np.lexsort([-scores, queries])
    queries, scores = queries[order], scores[order]
    ranks = np.arange(len(order)) - queries.searchsorted(queries)
    discounts = np.where(ranks < cutoff, 1 / np.log2(ranks + 2), 0)
    ties = np.append(0, (np.diff(queries) != 0) | (np.diff(scores) != 0)).cumsum()
    shared = np.bincount(ties, discounts) / np.bincount(ties)
    return np.bincount(queries, gains[order] * shared[ties]).astype(np.float64)
