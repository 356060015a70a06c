"""A preset's recipe for a table of a given shape.

Budgets are counted in estimated work, never in measured time, so that the same table and seed give
the same model on a fast machine and on a slow one.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from xf_runtime._base import MAX_FEATURES
from xf_runtime._format import HEAD_WIDTH
from xf_trainer._settings.settings import Recipe, Settings

# Roughly in seconds of one core, for a table of up to _SMALL_ROWS by _SMALL_FEATURES.
_BUDGETS = {"fast": 0.7, "default": 8.5, "best": 100.0, "student": 10.0}
_SMALL_ROWS, _SMALL_FEATURES = 8_000, 20
_LARGE_GROWTH, _SLOWER = 100, 0.7  # past that factor, the budget grows by this power of the rest
_ENOUGH_ROWS = 6e6  # for a member to see, in however few epochs
_MOST_EPOCHS = {"fast": 50, "default": 80, "best": 120, "student": 2_000}
_SCORING_BUDGET = 5.8
"""The microseconds allowed for scoring a row on a core with AVX2: just under 500 XGBoost trees."""
_BEST_SLOWDOWN = 5  # times that budget
_FEWEST_EPOCHS = 4  # for each member, below which fewer and longer runs do better
_FEWEST_EPOCHS_FOR_BEST = 25
_FEWEST_FOR_BEST, _MOST_FOR_BEST = 6, 20  # networks, in pairs that keep two cores evenly busy
_MOST_HURRIED = 0.25  # of the planned epochs, below which a time limit takes networks away instead
_UPDATE_LENGTH, _UPDATE_RATE = 0.5, 0.5  # of a fresh run on three times the new rows
_FEWEST_UPDATE_ROWS = 4_000
# Eq. 4 is too small to combine tokens that have not been through the layers.
_PAPER_HEAD: dict[str, Any] = {"head": "paper", "n_leading": MAX_FEATURES, "n_blocks": 0}
_MOST_FEATURES_FOR_THREE = 52  # networks of width 96, which leaves room for a few crosses
_ALWAYS_GENERATED, _MOST_GENERATED, _MOST_CROSSES = 8, 200, 24
_CROSS_COST = 4  # in derived numbers, because its key must be searched for
_BATCH = 128
WIDE = 64  # features


@dataclass(frozen=True)
class Shape:
    n_rows: int
    """The number of rows that one network trains on."""
    n_features: int


def choose_recipe(settings: Settings, shape: Shape) -> Recipe:
    """Return the preset's recipe for a table, sized around whatever the user has set."""
    given = dict(settings.recipe)
    # Quantiles are calibrated on held-out rows, so there is no refit. A split by time is the
    # exception, because the model must learn from the latest rows.
    if settings.quantiles and not settings.split_time:
        given["refit"] = False
    if settings.preset == "paper":
        given.setdefault("refit", bool(settings.split_time))
        return replace(_paper(shape), **given)
    given = _completed(given)
    recipe = replace(_network(settings.preset, shape), **given)
    epochs = _affordable_epochs(settings.preset, recipe, shape) / recipe.folds
    if settings.preset == "default" and recipe.folds == 1:
        # Averaging small networks gains more than lengthening one that has had enough epochs.
        fewest = max(min(_FEWEST_EPOCHS, _ENOUGH_ROWS / shape.n_rows), 1)
        n_members = min(_affordable_members(recipe, shape), max(int(epochs / fewest), 1))
        recipe = replace(recipe, members=given.get("members", n_members))
    elif settings.preset == "best" and not given.keys() & {"folds", "members"}:
        n_networks = _networks_within(_BEST_SLOWDOWN * _SCORING_BUDGET, recipe, shape)
        n_networks = min(n_networks, int(epochs / _FEWEST_EPOCHS_FOR_BEST), _MOST_FOR_BEST)
        recipe = replace(recipe, members=max(n_networks // 2 * 2, _FEWEST_FOR_BEST))
    epochs = min(epochs / recipe.members, _MOST_EPOCHS[settings.preset])
    return replace(recipe, epochs=given.get("epochs", round(max(epochs, 1), 1)))


def _network(preset: str, shape: Shape) -> Recipe:
    """Return a network sized for the table: a large head overfits a small table."""
    size = (shape.n_rows >= 2_500) + (shape.n_rows >= 20_000)
    recipe = Recipe(d_hidden=(64, 96, 128)[size], batch_size=_batch_size(shape))
    if preset == "fast":
        return replace(recipe, d_hidden=64, batch_size=_batch_size(shape, usual=2 * _BATCH))
    if preset == "best":
        return replace(recipe, d_hidden=128 if size else 64, n_leading=8)
    if _affordable_members(recipe, shape) < 3:
        return replace(recipe, d_hidden=min(recipe.d_hidden, 96))
    return recipe


def within_time(settings: Settings, shape: Shape, core_seconds: float) -> Recipe:
    """Return the preset's recipe, with fewer networks if each would otherwise be cut too short."""
    recipe = choose_recipe(settings, shape)
    share = core_seconds / estimated_seconds(recipe, shape) / _MOST_HURRIED
    if share >= 1 or settings.recipe.keys() & {"members", "folds"}:
        return recipe
    if settings.preset == "best":
        return within_time(replace(settings, preset="default"), shape, core_seconds)
    return replace(recipe, members=max(int(share * recipe.members), min(recipe.members, 2)))


def estimated_seconds(recipe: Recipe, shape: Shape) -> float:
    """Return about how long one core takes to train all the recipe's networks."""
    return recipe.n_networks * recipe.epochs * _seconds_per_epoch(recipe, shape)


def wider_head(recipe: Recipe, shape: Shape) -> int:
    """Return the widest head that the table's rows and the scoring budget of `default` allow."""
    can_afford = _affordable_members(replace(recipe, d_hidden=128), shape) >= 3
    return 128 if can_afford and recipe.d_hidden > 64 else recipe.d_hidden


def room_for_generated(settings: Settings, n_features: int, *, are_crosses: bool = False) -> int:
    """Return how many features may be added: for `default`, while three networks stay in budget."""
    if settings.preset == "best":
        return _MOST_GENERATED // (_CROSS_COST if are_crosses else 1)
    room = _MOST_FEATURES_FOR_THREE - n_features if settings.preset == "default" else 0
    return min(max(room, _ALWAYS_GENERATED), _MOST_CROSSES if are_crosses else MAX_FEATURES)


def student_recipe(settings: Settings, shape: Shape) -> Recipe:
    """Return the recipe of a network that learns from a teacher.

    A small student is a narrow head alone, which scores about as fast as CatBoost's trees. A
    student of `best`, or of the user's teacher without `distill`, is as large as an ordinary
    network.
    """
    recipe = replace(
        _network(settings.preset, shape),
        mix="none",
        feature_dropout=0.0,
        weight_decay=0.01,
        batch_size=max(_batch_size(shape), _BATCH),
        patience=1.0,
    )
    budget = "student"
    if settings.distill and settings.preset != "best":
        recipe = replace(recipe, d_model=HEAD_WIDTH, n_heads=1, n_leading=0, d_hidden=48)
    elif settings.preset == "fast":
        budget = "fast"
    else:
        recipe = replace(recipe, d_hidden=max(recipe.d_hidden, 128))
    epochs = min(_affordable_epochs(budget, recipe, shape), _MOST_EPOCHS["student"])
    # When we train the teacher too, the user's recipe applies to the teacher instead.
    given = _completed(settings.recipe) if settings.teacher is not None else {}
    refits = (not settings.distill or settings.preset == "best") and not settings.quantiles
    refits |= bool(settings.split_time)
    given |= {"members": 1, "folds": 1, "refit": settings.recipe.get("refit", refits)}
    return replace(replace(recipe, epochs=round(max(epochs, 1), 1)), **given)


def update_recipe(settings: Settings, shape: Shape, n_in_an_epoch: int) -> Recipe:
    """Return the recipe for updating the networks that `settings` describe.

    The rows that stand for the old ones have the earlier model's predictions as their targets,
    which mixup, dropout or weight decay would smooth again at every update.

    Args:
        n_in_an_epoch: the rows in an epoch, counting the synthetic old rows and repeated new ones.
    """
    n_rows = min(n_in_an_epoch, max(3 * shape.n_rows, _FEWEST_UPDATE_ROWS))
    shape = replace(shape, n_rows=n_rows)
    fresh = choose_recipe(settings, shape)
    epochs = fresh.epochs
    if settings.preset == "default":  # a network that shares its budget with many would forget
        affordable = _affordable_epochs("default", fresh, shape) / min(fresh.members, 2)
        epochs = min(affordable, _MOST_EPOCHS["default"])
    overrides: dict[str, Any] = {
        "epochs": round(max(_UPDATE_LENGTH * epochs * n_rows / n_in_an_epoch, 0.1), 1),
        "learning_rate": _UPDATE_RATE * fresh.learning_rate,
        "muon_rate": _UPDATE_RATE * fresh.muon_rate,
        "weight_decay": 0.0,
        "mix": "none",
        "feature_dropout": 0.0,
    }
    return replace(fresh, **overrides | dict(settings.recipe))


def _completed(given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the user's settings with those that follow from them."""
    implied = dict(_PAPER_HEAD) if given.get("head") == "paper" else {}
    if "d_model" in given:
        n_heads, rest = divmod(given["d_model"], HEAD_WIDTH)
        implied["n_heads"] = 1 if rest else n_heads
    return implied | dict(given)


def _batch_size(shape: Shape, usual: int = _BATCH) -> int:
    """Return `usual` for a medium table, and less for a small one so that it has enough steps."""
    most = 512 if shape.n_rows > 200_000 else 256 if shape.n_rows > 20_000 else usual
    return int(min(max(2 ** round(math.log2(shape.n_rows / 16)), 32), most))


def _affordable_members(recipe: Recipe, shape: Shape) -> int:
    n_members = _networks_within(_SCORING_BUDGET, recipe, shape)
    return min(max(n_members, 2), 8 if recipe.d_hidden <= 64 else 4)


def _networks_within(microseconds: float, recipe: Recipe, shape: Shape) -> int:
    """Return how many networks can score a row in this time."""
    f = shape.n_features
    in_layers, in_head = _products(recipe, shape)
    each = 0.011 * f + 0.1 + (1.5 * in_layers + 2.2 * in_head) * 1e-5
    return int((microseconds - 0.022 * f) / each)


def _products(recipe: Recipe, shape: Shape) -> tuple[int, int]:
    """Return how many multiplications a row takes in the layers, and in the head."""
    net = recipe.architecture(shape.n_features)
    k, d = net.n_leading, net.d_model
    in_head = 2 * net.n_blocks * net.d_block**2
    if net.has_hidden_layer:
        in_head += 2 * d * recipe.d_hidden
    return net.n_layers * k * d * (5 * d + 2 * k), in_head


def _affordable_epochs(budget: str, recipe: Recipe, shape: Shape) -> float:
    growth = max(shape.n_rows / _SMALL_ROWS, 1) ** 0.72
    growth *= max(shape.n_features / _SMALL_FEATURES, 1) ** 0.3
    growth = min(growth, _LARGE_GROWTH * (growth / _LARGE_GROWTH) ** _SLOWER)
    return float(_BUDGETS[budget] * growth / _seconds_per_epoch(recipe, shape))


def _seconds_per_epoch(recipe: Recipe, shape: Shape) -> float:
    f, d = shape.n_features, recipe.d_model
    in_layers, in_head = _products(recipe, shape)
    n_weights = in_head + (5 * d * d * recipe.n_layers if in_layers else 0)
    per_step = 1.5e-4 + 1e-8 * n_weights + 1e-7 * f * d
    per_row = 1.6e-9 * f * d + 1e-10 * in_layers + 0.6e-10 * in_head
    return shape.n_rows * (per_step / recipe.batch_size + per_row)


def _paper(shape: Shape) -> Recipe:
    """Return the recipe of the paper's section 5.1, with the schedule that the authors use."""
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
    )
