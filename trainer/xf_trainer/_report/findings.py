"""What is measured on the held-out rows: metrics, two baselines and permutation importance."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from xf_runtime._arrays import Doubles, Encoded, Floats, Integers
from xf_runtime._card import Card
from xf_runtime._metrics import Evaluation, Metrics
from xf_trainer._data.columns import Verdict
from xf_trainer._data.dataset import Dataset
from xf_trainer._fitting.deadline import Deadline
from xf_trainer._fitting.ensemble import Ensemble
from xf_trainer._fitting.loop import History
from xf_trainer._packaging import outputs_of

_MOST_ROWS_PLOTTED = 20_000
_MOST_TREE_CELLS = 2_000_000
_MOST_TREE_CLASSES = 30
_MOST_SHUFFLED_ROWS = 2_000
_SHUFFLING_OPERATIONS = 1e10


@dataclass(frozen=True)
class Findings:
    verdicts: list[Verdict]
    histories: list[History]
    truth: Doubles
    outputs: Floats
    """For a sample of the held-out rows."""
    compared: dict[str, Metrics]
    """Our metrics and the trees', on the first member's validation rows. Empty if not run."""
    n_compared: int
    importances: dict[str, float]
    """For each column, the rise in the first member's validation loss when it is shuffled."""


def _metrics(dataset: Dataset, rows: Integers, outputs: NDArray[Any]) -> Metrics:
    evaluation = Evaluation(dataset.schema.target.task)
    evaluation.add(dataset.truth[rows], outputs, dataset.weights[rows])
    return evaluation.metrics()


def held_out_metrics(ensemble: Ensemble) -> Metrics:
    problem = ensemble.problem
    return _metrics(problem.dataset, ensemble.held_out, problem.outputs(ensemble.held_out_logits))


def constant_metrics(ensemble: Ensemble) -> Metrics:
    """Of always predicting the training rows' mean, or their shares of the classes."""
    dataset, rows = ensemble.problem.dataset, ensemble.members[0].split[0]
    truth, weights, classes = (
        dataset.truth[rows],
        dataset.weights[rows],
        dataset.schema.target.classes,
    )
    if classes:
        constant = np.bincount(truth.astype(np.int64), weights, len(classes)) / weights.sum()
    else:
        constant = np.array([np.average(truth, weights=weights)])
    outputs = np.broadcast_to(constant, (len(ensemble.held_out), len(constant)))
    return _metrics(dataset, ensemble.held_out, outputs)


def investigate(
    ensemble: Ensemble, card: Card, verdicts: list[Verdict], seed: int, deadline: Deadline
) -> Findings:
    problem, random = ensemble.problem, np.random.default_rng(seed)
    outputs = problem.outputs(ensemble.held_out_logits)
    training, validation = ensemble.members[0].split
    validation = validation[np.isin(validation, ensemble.held_out)]
    compared = {}
    if (trees := _trees(problem.dataset, training, validation, seed, deadline)) is not None:
        ours = outputs[np.searchsorted(ensemble.held_out, validation)]
        for name, predicted in (("ExcelFormer", ours), ("Gradient boosting", trees)):
            compared[name] = _metrics(problem.dataset, validation, predicted)
    shown = random.permutation(len(outputs))[:_MOST_ROWS_PLOTTED]
    return Findings(
        verdicts=verdicts,
        histories=[member.history for member in ensemble.members],
        truth=problem.dataset.truth[ensemble.held_out[shown]],
        outputs=outputs[shown],
        compared=compared,
        n_compared=len(validation),
        importances=_importances(ensemble, card, random),
    )


def _trees(
    dataset: Dataset, training: Integers, validation: Integers, seed: int, deadline: Deadline
) -> Doubles | None:
    """scikit-learn's boosted trees at their defaults, unless they would not be quick."""
    schema, classes = dataset.schema, dataset.schema.target.classes
    if len(classes) > _MOST_TREE_CLASSES or not len(validation) or not deadline.seconds_left:
        return None
    n_rows = _MOST_TREE_CELLS // len(schema.features) // max(len(classes) - 1, 1)
    rows = np.random.default_rng(seed).permutation(training)[:n_rows]
    truth = dataset.truth[rows]
    if truth.min() == truth.max():
        return None

    def table(rows: Integers) -> Floats:
        encoded = dataset.rows[rows]
        return np.hstack([encoded.numbers, np.minimum(encoded.codes, 250)], dtype=np.float32)

    x = table(rows)
    is_filled = ~np.isnan(x).all(axis=0)
    if not is_filled.any():
        return None
    can_split = not classes or np.unique(truth, return_counts=True)[1].min() >= 10
    model = (HistGradientBoostingClassifier if classes else HistGradientBoostingRegressor)(
        categorical_features=(np.arange(x.shape[1]) >= schema.n_numbers)[is_filled],
        early_stopping=bool(len(rows) >= 500 and can_split),
        max_iter=100 if len(rows) >= 500 else 30,
        random_state=seed,
    )
    with warnings.catch_warnings(action="ignore"):
        model.fit(x[:, is_filled], truth, sample_weight=dataset.weights[rows])
        x = table(validation)[:, is_filled]
        if not classes:
            return np.asarray(model.predict(x))[:, None]
        probabilities = np.zeros((len(validation), len(classes)))
        probabilities[:, model.classes_.astype(np.int64)] = model.predict_proba(x)
    return probabilities


def _importances(ensemble: Ensemble, card: Card, random: np.random.Generator) -> dict[str, float]:
    problem, member = ensemble.problem, ensemble.members[0]
    network, schema = member.held_out_network, problem.dataset.schema
    f, recipe = len(problem.order), network.recipe
    operations = (
        len(schema.columns) * recipe.n_layers * f * recipe.d_model * (5 * recipe.d_model + 2 * f)
    )
    n_rows = int(np.clip(_SHUFFLING_OPERATIONS / operations, 16, _MOST_SHUFFLED_ROWS))
    rows = random.permutation(member.split[1])[:n_rows]
    original, predict = problem.dataset.rows[rows], outputs_of(network, ensemble, card)

    def loss(table: Encoded) -> float:
        metrics = _metrics(problem.dataset, rows, predict(table))
        return metrics.get("log_loss") or ((metrics.get("rmse") or 0) / schema.target.scale) ** 2

    base, importances, start = loss(original), {}, 0
    for column in schema.numeric + schema.categorical:
        shuffled = Encoded(original.numbers.copy(), original.codes.copy())
        if column.kind == "category":
            cells = shuffled.codes[:, start - schema.n_numbers]
        else:
            cells = shuffled.numbers[:, start : start + len(column.features)]  # type: ignore[assignment]
        random.shuffle(cells)
        importances[column.name] = loss(shuffled) - base
        start += len(column.features)
    return importances
