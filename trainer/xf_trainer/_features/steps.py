"""The steps, in their order."""

from collections.abc import Sequence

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
    for step in steps:
        if fitted := step.fit(table, context):
            table = fitted.transform(table)
    return table
