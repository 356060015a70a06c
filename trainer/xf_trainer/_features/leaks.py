"""Noticing a column that gives the target away, and so is probably not known in time."""

import logging

import numpy as np
from scipy.stats import rankdata
from sklearn.metrics import r2_score
from sklearn.tree import DecisionTreeRegressor

from xf_runtime._base import Doubles, opt, quoted, worded
from xf_runtime._features import FeatureEncoder, Generated
from xf_trainer._dataset import FEW_CODES, Dataset, Split, Statistics

logger = logging.getLogger(__name__)

_N_SUSPECTS = 5
_FEWEST_ROWS, _MOST_ROWS = 20, 20_000
_NEARLY_ALL = {"classes": 0.9, "values": 0.98}  # of the variance; a value's ranks'


def _subject(encoder: FeatureEncoder) -> str:
    if encoder.sources == (encoder.name,):
        return f"Column {quoted(encoder.name)}"
    return f"{quoted(encoder.name)}, made of {' and '.join(map(quoted, encoder.sources))},"


def warn_of_leaks(dataset: Dataset, split: Split, information: Doubles, seed: int) -> None:
    """Each of the most informative features is tried alone, in a small tree."""
    training, held = (np.random.default_rng(seed).permutation(part)[:_MOST_ROWS] for part in split)
    rows, schema = np.concatenate([training, held]), dataset.schema
    y = dataset.as_regression(rows)
    y, least = (
        (y, _NEARLY_ALL["classes"])
        if dataset.n_classes
        else (rankdata(y, axis=0), _NEARLY_ALL["values"])
    )
    known, unknown = np.split(y, [len(training)])
    if not len(information) or len(held) < _FEWEST_ROWS or not np.ptp(unknown, axis=0).any():
        return
    means = Statistics.fit(dataset, training, seed).summaries()[rows]
    codes = np.where(np.array(schema.code_counts) <= FEW_CODES, dataset.rows.codes[rows], means)
    features, explained = [*dataset.rows.numbers[rows].T, *codes.T], dict[int, float]()
    for i in np.argsort(-information, kind="stable")[:_N_SUSPECTS]:
        x = np.nan_to_num(rankdata(features[i], nan_policy="omit"))[:, None]
        tree = DecisionTreeRegressor(max_leaf_nodes=64, min_samples_leaf=3, random_state=0)
        predicted = tree.fit(x[: len(training)], known).predict(x[len(training) :])
        if (share := r2_score(unknown, predicted, multioutput="variance_weighted")) >= least:
            explained[int(i)] = share
    blamed = list[set[str]]()
    encoders = {place: schema.features[place].encoder for place in explained}
    for place in sorted(
        explained, key=lambda i: isinstance(encoders[i], Generated)
    ):  # columns first
        columns = set(encoders[place].sources)
        if any(earlier <= columns for earlier in blamed):
            continue
        blamed.append(columns)
        logger.warning(
            worded(
                "%s alone predicts the target almost perfectly (R² %.3f on held-out rows). If it "
                f"is not known until the outcome is, it is a leak: leave it out with {opt.drop}."
            ),
            _subject(encoders[place]),
            explained[place],
        )
