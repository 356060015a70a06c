"""The steps, in their order."""

import logging
from collections.abc import Sequence

from xf_runtime._base import progress_bar
from xf_trainer._features.counters import DropCounters
from xf_trainer._features.crossing import CrossLevels, GrowCrosses
from xf_trainer._features.deriving import Derive
from xf_trainer._features.information import MeasureInformation
from xf_trainer._features.linear_path import Detrend, FitLinearPath
from xf_trainer._features.rare_levels import PoolRareLevels
from xf_trainer._features.selection import Screen
from xf_trainer._features.step import Context, FeatureStep
from xf_trainer._features.text import ProjectTexts
from xf_trainer._features.vectors import ProjectVectors
from xf_trainer._reading import Table

_STYLE = "Choosing features |{bar}| {elapsed}"

FRESH_STEPS: list[type[FeatureStep]] = [
    PoolRareLevels,
    Detrend,
    ProjectTexts,
    ProjectVectors,
    DropCounters,
    MeasureInformation,
    FitLinearPath,
    MeasureInformation,
    Screen,
    Derive,
    MeasureInformation,
    CrossLevels,
    MeasureInformation,
]
UPDATE_STEPS: list[type[FeatureStep]] = [PoolRareLevels, GrowCrosses]


def apply_feature_steps(
    table: Table, context: Context, steps: Sequence[type[FeatureStep]]
) -> Table:
    with progress_bar(logging.getLogger(__name__), total=len(steps), bar_format=_STYLE) as bar:
        for step in steps:
            if fitted := step.fit(table, context):
                table = fitted.transform(table)
            if bar is not None:
                bar.update()
    return table
