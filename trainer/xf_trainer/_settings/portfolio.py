"""The ways in which an ensemble's members may differ.

No one recipe wins on every table, and unlike members make different errors. The portfolio was
chosen once, by validation inside the training rows of many tables.
"""

from collections.abc import Iterable
from typing import Any

from xf_trainer._settings.settings import Recipe, Settings

Changes = dict[str, Any]
"""Fields of a `Recipe`, with their new values."""

FROM_TREES: Changes = {"tree_share": 0.5}
MOST_CLASSES_FOR_TREES = 10  # each takes trees of its own
HEADS: list[Changes] = [
    {"d_hidden": 64, "n_blocks": 1},
    {"d_hidden": 128, "n_blocks": 1},
    {"d_hidden": 256, "n_blocks": 1},
]
"""The heads among which `best` chooses. All the members of a model have one shape."""


def usual_changes(recipe: Recipe, settings: Settings) -> list[Changes]:
    """Return the changes that members take in turn, unless trials choose others."""
    if not recipe.lookup:  # only looked-up embeddings can differ in their scaling
        return [{}]
    rate = recipe.learning_rate
    changes: list[Changes] = [
        {},
        {"scaling": "quantile", "mix": "swap", "feature_dropout": 0.1, "learning_rate": 2 * rate},
        {"scaling": "quantile", "lookup": recipe.lookup / 3},
        {"learning_rate": 3 * rate},
    ]
    return [allowed(each, settings) for each in changes]


def all_changes(recipe: Recipe, settings: Settings) -> list[Changes]:
    """Return all the changes that `best` tries. The first is no change."""
    others: list[Changes] = [
        {"muon_rate": recipe.muon_rate / 4},
        {"mix": "none", "adaptive": False, "feature_dropout": 0.1},
        {"weight_decay": 1.0},
        FROM_TREES,
    ]
    return distinct([*usual_changes(recipe, settings), *(allowed(c, settings) for c in others)])


def allowed(changes: Changes, settings: Settings) -> Changes:
    """Return the changes without those to a setting that the user gave."""
    return {name: value for name, value in changes.items() if name not in settings.recipe}


def distinct(changes: Iterable[Changes]) -> list[Changes]:
    return list({repr(each): each for each in changes}.values())
