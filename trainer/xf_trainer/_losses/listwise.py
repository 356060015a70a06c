"""A listwise loss for ranking (ListNet: Cao et al., 2007), beside a little squared error."""

import math
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from xf_runtime._base import Doubles, Floats, Integers
from xf_runtime._tasks import Ranking
from xf_trainer._dataset import Dataset
from xf_trainer._losses.values import SquaredLoss

_POINTWISE = 0.25  # the weight of the squared error
_NO_QUERY = -1
_LONGEST_LIST = 32  # a longer query is dealt out in parts, so that a batch has several queries


class ListwiseLoss(SquaredLoss):
    """The divergence of softmax(scores) from softmax(relevances), both in base 2, in each query.

    The squared error fixes the scores' level, and lets a query of one row teach something. It is
    the whole loss of a synthetic row, which has no query. A target is a relevance and a query.
    """

    title = "listwise loss"
    compares_rows = True

    def targets(self, y: Doubles) -> NDArray[Any]:
        queries = cast(Ranking, self.task).queries(y)
        return np.column_stack([super().targets(y[:, 0]), queries]).astype(np.float32)

    def soft_targets(self, outputs: Doubles) -> NDArray[Any]:
        return np.pad(super().targets(outputs), ((0, 0), (0, 1)), constant_values=_NO_QUERY)

    def shuffled(self, rows: Integers, targets: Tensor, random: np.random.Generator) -> Integers:
        rows = random.permutation(rows)
        queries = targets[:, 1].cpu().numpy()[rows]
        order = queries.argsort(kind="stable")
        rows, queries = rows[order], queries[order]
        places = np.arange(len(rows)) - queries.searchsorted(queries)
        lists = ((places % _LONGEST_LIST == 0) | (queries == _NO_QUERY)).cumsum()
        return np.asarray(rows[random.random(lists[-1] + 1)[lists].argsort(kind="stable")])

    @property
    def _unit(self) -> float:
        """The factor from a logit to the natural logarithm of a gain."""
        return self.task.scale * math.log(2)

    def losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        scores, relevances, queries = logits[:, 0], *targets.to(logits).unbind(1)
        _, lists, sizes = queries.unique(return_inverse=True, return_counts=True)
        found, wanted = (
            _log_softmax(x * self._unit, lists, len(sizes)) for x in (scores, relevances)
        )
        # Each row's term is at least zero, and they add up to the Kullback-Leibler divergence.
        divergences = sizes[lists] * (wanted.exp() * (wanted - found - 1) + found.exp())
        squares = (scores - relevances).square()
        listwise = _POINTWISE * squares + 2 * divergences / self._unit**2
        return torch.where(queries == _NO_QUERY, squares, listwise)

    def gradients(self, logits: Floats, targets: NDArray[Any]) -> Floats:
        errors = 2 * (logits[:, 0] - targets[:, 0])
        _, lists, sizes = np.unique(targets[:, 1], return_inverse=True, return_counts=True)
        found, wanted = (_softmax(x[:, 0] * self._unit, lists) for x in (logits, targets))
        listwise = _POINTWISE * errors + 2 * sizes[lists] * (found - wanted) / self._unit
        return np.asarray(
            np.where(targets[:, 1] == _NO_QUERY, errors, listwise)[:, None], np.float32
        )

    def mean_loss(self, dataset: Dataset, rows: Integers, outputs: NDArray[Any]) -> float:
        """Return the training loss, because NDCG is noisy and is higher for a better model."""
        logits, targets = super().targets(outputs), self.targets(dataset.y[rows])
        losses = self.losses(torch.from_numpy(logits), torch.from_numpy(targets))
        return float(np.average(losses.numpy(), weights=dataset.weights[rows]))


def _log_softmax(x: Tensor, lists: Tensor, n_lists: int) -> Tensor:
    """To autograd the normaliser is constant, so a row's weight scales its gradient alone."""
    with torch.no_grad():
        highest = x.new_full((n_lists,), -math.inf).scatter_reduce(0, lists, x, "amax")
        sums = x.new_zeros(n_lists).index_add(0, lists, (x - highest[lists]).exp())
    return x - (highest + sums.log())[lists]


def _softmax(x: Floats, lists: Integers) -> Doubles:
    powers = np.exp((x - x.max()).astype(np.float64)).clip(1e-300)
    return np.asarray(powers / np.bincount(lists, powers)[lists])
