"""What is measured on the held-out rows: a baseline of trees, and permutation importance."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from xf_runtime._base import Doubles, Encoded, Floats, Integers
from xf_runtime._encoding import Verdict
from xf_runtime._monitoring import Metrics
from xf_trainer._fitting import Ensemble, History, Problem
from xf_trainer._settings import Deadline

_MOST_ROWS_PLOTTED = 20_000
_MOST_TREE_CELLS = 2_000_000
_MOST_TREE_CLASSES = 30
_MOST_TREE_QUANTILES = 5
_MOST_SHUFFLED_ROWS = 2_000
_SHUFFLING_OPERATIONS = 1e10

Predict = Callable[[Encoded], Floats]


@dataclass(frozen=True)
class Findings:
    verdicts: list[Verdict]
    histories: list[History]
    loss_name: str
    truth: Doubles
    outputs: Floats
    """For a sample of the held-out rows."""
    compared: dict[str, Metrics]
    """Our metrics and the trees', on the first member's validation rows. Empty if not run."""
    n_compared: int
    importances: dict[str, float]
    """For each column, the rise in the first member's validation loss when it is shuffled."""


def investigate(
    ensemble: Ensemble, predict: Predict, verdicts: list[Verdict], seed: int, deadline: Deadline
) -> Findings:
    """`predict` is the first member as it was before it saw its validation rows."""
    problem, random = ensemble.problem, np.random.default_rng(seed)
    outputs = ensemble.held_out_outputs()
    training, validation = ensemble.members[0].split
    validation = validation[np.isin(validation, ensemble.held_out)]
    compared = {}
    if (trees := _trees(problem, training, validation, seed, deadline)) is not None:
        ours = outputs[np.searchsorted(ensemble.held_out, validation)]
        for name, predicted in (("ExcelFormer", ours), ("Gradient boosting", trees)):
            compared[name] = problem.objective.metrics(problem.dataset, validation, predicted)
    shown = random.permutation(len(outputs))[:_MOST_ROWS_PLOTTED]
    return Findings(
        verdicts=verdicts,
        histories=[member.history for member in ensemble.members],
        loss_name=problem.objective.loss_name,
        truth=problem.dataset.observed(ensemble.held_out[shown])[0],
        outputs=problem.dataset.exposed(outputs[shown], ensemble.held_out[shown]),
        compared=compared,
        n_compared=len(validation),
        importances=_importances(ensemble, predict, random),
    )


def _trees(
    problem: Problem, training: Integers, validation: Integers, seed: int, deadline: Deadline
) -> Doubles | None:
    """scikit-learn's boosted trees at their defaults, unless they would not be quick."""
    dataset, schema = problem.dataset, problem.dataset.schema
    classes = schema.target.classes
    if len(classes) > _MOST_TREE_CLASSES or not len(validation) or not deadline.seconds_left:
        return None
    n_rows = _MOST_TREE_CELLS // len(schema.features) // max(len(classes) - 1, 1)
    rows = np.random.default_rng(seed).permutation(training)[:n_rows]
    truth = dataset.truth[rows]
    if truth.min() == truth.max():
        return None

    def table(rows: Integers) -> Floats:
        encoded = dataset.rows[rows]
        codes = encoded.codes[:, : len(schema.categorical)]
        return np.hstack([encoded.numbers, np.minimum(codes, 250)], dtype=np.float32)

    x = table(rows)
    is_filled = ~np.isnan(x).all(axis=0)
    if not is_filled.any():
        return None
    can_split = np.unique(dataset.strata(rows), return_counts=True)[1].min() >= 10
    models = problem.objective.trees(
        categorical_features=(np.arange(x.shape[1]) >= schema.n_numbers)[is_filled],
        early_stopping=bool(len(rows) >= 500 and can_split),
        max_iter=100 if len(rows) >= 500 else 30,
        random_state=seed,
    )
    if len(models) > _MOST_TREE_QUANTILES:
        return None
    with warnings.catch_warnings(action="ignore"):
        for model in models:
            model.fit(x[:, is_filled], truth, sample_weight=dataset.weights[rows])
        x = table(validation)[:, is_filled]
        if not classes:
            return np.sort([model.predict(x) for model in models], axis=0).T
        probabilities = np.zeros((len(validation), len(classes)))
        probabilities[:, model.classes_.astype(np.int64)] = model.predict_proba(x)
    return probabilities


def _importances(
    ensemble: Ensemble, predict: Predict, random: np.random.Generator
) -> dict[str, float]:
    problem, member = ensemble.problem, ensemble.members[0]
    network, schema = member.held_out_network, problem.dataset.schema
    f, recipe = len(problem.order), network.recipe
    operations = (
        len(schema.columns) * recipe.n_layers * f * recipe.d_model * (5 * recipe.d_model + 2 * f)
    )
    n_rows = int(np.clip(_SHUFFLING_OPERATIONS / operations, 16, _MOST_SHUFFLED_ROWS))
    rows = random.permutation(member.split[1])[:n_rows]
    original, objective = problem.dataset.rows[rows], problem.objective

    def loss(table: Encoded) -> float:
        rates = predict(table) / schema.exposed(np.ones((len(rows), 1)), original)
        return objective.mean_loss(problem.dataset, rows, rates)

    base, importances = loss(original), {}
    for name, span in schema.spans.items():
        features = np.hstack([original.numbers, original.codes])  # in float64, which holds both
        random.shuffle(features[:, span])
        numbers, codes = np.hsplit(features, [schema.n_numbers])
        importances[name] = (
            loss(schema.crossed(Encoded(numbers.astype(np.float32), codes.astype(np.int32)))) - base
        )
    return importances
