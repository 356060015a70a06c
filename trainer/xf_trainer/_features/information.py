"""Each feature's mutual information with the target, which orders DiaM's mask."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from xf_runtime._base import FIRST_LEVEL_CODE, Doubles, Integers
from xf_trainer._dataset import Dataset, TargetEncoding, quantile_bins
from xf_trainer._features.step import Context, FeatureStep
from xf_trainer._reading import Table

_MOST_ROWS = 100_000


@dataclass(frozen=True)
class MeasureInformation(FeatureStep):
    information: Doubles

    @classmethod
    def fit(cls, table: Table, context: Context) -> Self | None:
        if len(table.information) == len(table.dataset.schema.features):  # no feature is new
            return None
        return cls(mutual_information(table.dataset, context.split[0], table.settings.seed))

    def transform(self, table: Table) -> Table:
        return replace(table, information=self.information)


def mutual_information(dataset: Dataset, rows: Integers, seed: int) -> Doubles:
    """Return each feature's mutual information with the target, in nats and in input order.

    Values are binned by quantile, with a bin for missing, and what chance alone would give is
    subtracted. A category with many levels is binned by its out-of-fold statistic. Several
    targets give their mean.
    """
    rows = np.sort(np.random.default_rng(seed).permutation(rows)[:_MOST_ROWS])
    n_bins = int(np.clip(np.sqrt(len(rows) / 10), 3, 32))
    weights = dataset.weights[rows]
    binned = (quantile_bins(y, n_bins // 2 + 1) for y in dataset.residuals[rows].T)
    targets = [dataset.strata(rows)] if dataset.n_classes else list(binned)

    def information(bins: Integers) -> float:
        return float(np.mean([_discrete_information(bins, target, weights) for target in targets]))

    found = [information(quantile_bins(column[rows], n_bins)) for column in dataset.rows.numbers.T]
    statistics = TargetEncoding.fit(dataset, rows, seed).summaries()
    for n_codes, codes, statistic in zip(
        dataset.schema.code_counts, dataset.rows.codes.T, statistics.T, strict=True
    ):
        has_few = n_codes - FIRST_LEVEL_CODE <= 2 * n_bins
        bins = codes[rows] if has_few else quantile_bins(statistic[rows], n_bins)
        found.append(information(bins.astype(np.int64)))
    return np.array(found)


def _discrete_information(first: Integers, second: Integers, weights: NDArray[Any]) -> float:
    width = int(second.max()) + 1
    joint = np.bincount(first * width + second, weights, (int(first.max()) + 1) * width)
    joint = joint.reshape(-1, width) / joint.sum()
    rows, columns = joint.sum(axis=1), joint.sum(axis=0)
    filled = joint > 0
    information = joint[filled] @ np.log(joint[filled] / np.outer(rows, columns)[filled])
    chance = (filled.sum() - (rows > 0).sum() - (columns > 0).sum() + 1) / (2 * len(first))
    return max(float(information - max(chance, 0)), 0.0)  # the Miller-Madow correction
