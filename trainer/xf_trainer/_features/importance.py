"""Choosing the leading tokens, which alone go through the layers.

Mutual information rates each feature alone, so near copies of one column could fill every leading
place. A forest shares its importance out between such copies, and also sees interactions.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor

from xf_trainer._features.step import Context, FeatureStep
from xf_trainer._features.trees import Ranks
from xf_trainer._reading import Table

_N_CHOSEN = 8
_FEWEST_FEATURES, _FEWEST_ROWS = 5, 200
_MOST_ROWS = 4_000


@dataclass(frozen=True)
class ChooseLeading(FeatureStep):
    leading: tuple[int, ...]

    @classmethod
    def fit(cls, table: Table, context: Context) -> Self | None:
        settings, rows = table.settings, context.split[0]
        features = table.most_informative()
        is_small = len(features) < _FEWEST_FEATURES or len(rows) < _FEWEST_ROWS
        if is_small or settings.preset in ("fast", "paper"):
            return None
        rows = np.random.default_rng(settings.seed).permutation(rows)[:_MOST_ROWS]
        ranks = Ranks.sample(table.dataset, rows, 4 * _MOST_ROWS, settings.seed)
        forest = ExtraTreesRegressor(
            24, max_features=0.5, min_samples_leaf=5, random_state=settings.seed
        ).fit(ranks.x[:, features], ranks.y.T.squeeze())
        order = np.argsort(-forest.feature_importances_, kind="stable")
        return cls(tuple(features[order[:_N_CHOSEN]].tolist()))

    def transform(self, table: Table) -> Table:
        return replace(table, leading=self.leading)
