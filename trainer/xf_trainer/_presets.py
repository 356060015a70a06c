"""A preset's recipe for a table of a given shape.

Budgets are counted in estimated work, never in measured time, so that the same table and seed give
the same model on a fast machine and on a slow one.
"""

from dataclasses import dataclass, replace

from xf_trainer._settings import Recipe, Settings

HEAD_WIDTH = 16
_BUDGETS = {"fast": 45.0, "default": 225.0, "best": 1200.0}  # about seconds of one core
_LARGE_TABLE_CELLS = 500_000
_N_FOLDS = 6
_FEWEST_STEPS = 200


@dataclass(frozen=True)
class Shape:
    n_rows: int
    """That one network trains on."""
    n_features: int


def choose_recipe(settings: Settings, shape: Shape) -> Recipe:
    overrides = dict(settings.recipe)
    if "d_model" in overrides and settings.preset != "paper":
        overrides.setdefault("n_heads", _heads_for(overrides["d_model"]))
    recipe = _paper(shape) if settings.preset == "paper" else _ours(settings.preset, shape)
    return replace(recipe, **overrides)


def _heads_for(d_model: int) -> int:
    return d_model // HEAD_WIDTH if d_model % HEAD_WIDTH == 0 else 1


def _ours(preset: str, shape: Shape) -> Recipe:
    return Recipe(epochs=10, folds=_N_FOLDS if preset == "best" else 1)


def student_recipe(settings: Settings, shape: Shape) -> Recipe:
    return Recipe(d_model=16, n_heads=1, n_layers=1, mix="none", epochs=50)


def _paper(shape: Shape) -> Recipe:
    """Section 5.1, with the schedule that the authors use."""
    f = shape.n_features
    return Recipe(
        d_model=256,
        n_heads=32,
        n_layers=3,
        head="paper",
        scaling="quantile",
        lookup=0.0,
        attention_dropout=0.3,
        feature_dropout=0.0,
        mix_share=1.0,
        epochs=500,
        batch_size=512 if f <= 32 and shape.n_rows > 100_000 else 128,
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
