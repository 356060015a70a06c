"""A preset's recipe for a table of a given shape.

Budgets are counted in estimated work, never in measured time, so that the same table and seed give
the same model on a fast machine and on a slow one.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

from xf_runtime._base import MAX_FEATURES
from xf_trainer._settings.settings import Recipe, Settings

HEAD_WIDTH = 16

# Roughly in seconds of one core with AVX2, for a table of up to _SMALL_CELLS.
_BUDGETS = {"fast": 3.0, "default": 45.0, "best": 450.0, "student": 30.0}
_SMALL_CELLS = 250_000
_MOST_GROWTH = 20
_MOST_EPOCHS = {"fast": 50, "default": 100, "best": 120, "student": 2_000}
_UPDATE_LENGTH, _UPDATE_RATE = 0.12, 0.15  # of a fresh run on the same rows
# Eq. 4 is too small to combine tokens that have not been through the layers.
_PAPER_HEAD: dict[str, Any] = {"head": "paper", "n_leading": MAX_FEATURES, "n_blocks": 0}
N_FOLDS = 6  # which keeps two, three or six cores evenly busy
WIDE = 64  # features


@dataclass(frozen=True)
class Shape:
    n_rows: int
    """That one network trains on."""
    n_features: int


def choose_recipe(settings: Settings, shape: Shape) -> Recipe:
    """What the user has set stands, and the rest is sized around it."""
    given = dict(settings.recipe)
    if settings.quantiles:  # which are calibrated on rows that were not learned from
        given["refit"] = False
    if settings.preset == "paper":
        return replace(_paper(shape), **given)
    if given.get("head") == "paper":
        given = _PAPER_HEAD | given
    if "d_model" in given:
        n_heads, rest = divmod(given["d_model"], HEAD_WIDTH)
        given.setdefault("n_heads", 1 if rest else n_heads)
    is_shallow = settings.preset == "fast" or shape.n_features > WIDE
    recipe = Recipe(
        n_layers=1 if is_shallow else 2,
        d_hidden=64 if settings.preset == "fast" else 128,
        batch_size=_batch_size(shape),
        folds=N_FOLDS if settings.preset == "best" else 1,
    )
    recipe = replace(recipe, **given)
    epochs = _affordable_epochs(settings.preset, recipe, shape) / recipe.folds
    if settings.preset == "default" and recipe.folds == 1:
        # Averaging small networks gains more than lengthening one that has had enough epochs.
        n_members = 4 if epochs >= 4 * 36 else 2 if epochs >= 2 * 7 else 1
        recipe = replace(recipe, members=given.get("members", n_members))
    elif settings.preset == "best" and epochs >= 2 * 60 and not given.keys() & {"folds", "members"}:
        recipe = replace(recipe, members=2)
    epochs = min(epochs / recipe.members, _MOST_EPOCHS[settings.preset])
    return replace(recipe, epochs=given.get("epochs", round(max(epochs, 1), 1)))


def member_recipes(recipe: Recipe, settings: Settings, n_members: int) -> list[Recipe]:
    """No one recipe wins on every table, and unlike networks err in unlike ways.

    What the user has set is the same in all, and so is what a search has chosen.
    """
    # Only looked-up embeddings can differ in their scaling.
    if settings.tune or settings.init_model is not None or not recipe.lookup:
        return [recipe] * n_members
    rate, lookup = recipe.learning_rate, recipe.lookup
    changes: list[dict[str, Any]] = [
        {},
        {"scaling": "quantile", "mix": "swap", "feature_dropout": 0.1, "learning_rate": 2 * rate},
        {"scaling": "quantile", "lookup": lookup / 3},
        {"learning_rate": 3 * rate},
    ]
    changes = [{k: v for k, v in own.items() if k not in settings.recipe} for own in changes]
    return [replace(recipe, **changes[i % len(changes)]) for i in range(n_members)]


def student_recipe(settings: Settings, shape: Shape) -> Recipe:
    """A small student has one head: about 1.5 times as fast as two, for about the same error.

    One of `best`, or of the user's teacher without `distill`, is as large as a `default` member.
    """
    recipe = Recipe(
        mix="none",
        feature_dropout=0.0,
        weight_decay=0.01,
        learning_rate=4e-3,
        batch_size=max(_batch_size(shape), 128),
        patience=1.0,
        n_layers=1 if shape.n_features > WIDE or settings.preset == "fast" else 2,
    )
    budget = "fast" if settings.preset == "fast" and not settings.distill else "default"
    if settings.distill and settings.preset != "best":
        recipe, budget = replace(recipe, d_model=HEAD_WIDTH, n_heads=1, n_layers=1), "student"
    epochs = min(_affordable_epochs(budget, recipe, shape), _MOST_EPOCHS["student"])
    # Where there is a teacher of our own, what the user has set is that teacher's.
    given = dict(settings.recipe) if settings.teacher is not None else {}
    refits = (not settings.distill or settings.preset == "best") and not settings.quantiles
    given |= {"members": 1, "folds": 1, "refit": settings.recipe.get("refit", refits)}
    return replace(replace(recipe, epochs=round(max(epochs, 1), 1)), **given)


def update_recipe(settings: Settings, shape: Shape, surprise: float) -> Recipe:
    """A short run for the networks that `settings` describe.

    `surprise` is their loss on the new rows over that on the old. If little has changed, large
    steps would only make them forget.
    """
    fresh, rate = choose_recipe(settings, shape), min(_UPDATE_RATE * max(surprise, 1), 1)
    gentle: dict[str, Any] = {
        "epochs": round(max(_UPDATE_LENGTH * fresh.epochs, 0.5), 1),
        "learning_rate": rate * fresh.learning_rate,
        "muon_rate": rate * fresh.muon_rate,
        "weight_decay": 0.0,
    }
    return replace(fresh, **gentle | dict(settings.recipe))


def _batch_size(shape: Shape) -> int:
    most = 128 if shape.n_features > WIDE else 256
    if shape.n_rows > 100_000:
        most *= 2
    return int(min(max(2 ** round(math.log2(shape.n_rows / 24)), 32), most))


def _affordable_epochs(budget: str, recipe: Recipe, shape: Shape) -> float:
    f, d = shape.n_features, recipe.d_model
    growth = min(max(shape.n_rows * f / _SMALL_CELLS, 1) ** 0.52, _MOST_GROWTH)
    per_step = 2.2e-3 + 0.3e-3 * recipe.n_layers + 1e-6 * f * d
    per_token = recipe.n_layers * d * (6e-9 + 0.4e-9 * d + 0.28e-9 * f)
    seconds_per_epoch = shape.n_rows * (per_step / recipe.batch_size + f * per_token)
    return float(_BUDGETS[budget] * growth / seconds_per_epoch)


def _paper(shape: Shape) -> Recipe:
    """Section 5.1, with the schedule that the authors use."""
    return Recipe(
        d_model=256,
        n_heads=32,
        n_layers=3,
        **_PAPER_HEAD,
        scaling="quantile",
        lookup=0.0,
        attention_dropout=0.3,
        feature_dropout=0.0,
        mix_alpha=0.5,
        adaptive=False,
        epochs=500,
        batch_size=512 if shape.n_rows > 100_000 and shape.n_features <= 32 else 128,
        learning_rate=1e-4,
        muon_rate=0.0,
        weight_decay=0.0,
        beta2=0.999,
        schedule="cosine",
        warmup=10 / 500,
        patience=200 / 500,
        averaging=0.0,
        refit=False,
    )
