"""Warning of target leakage: a column that alone predicts the target is probably known too late."""

import logging

import numpy as np
from scipy.stats import rankdata
from sklearn.metrics import r2_score
from sklearn.tree import DecisionTreeRegressor

from xf_runtime._base import Doubles, opt, quoted, worded
from xf_runtime._features import FeatureEncoder, Generated
from xf_trainer._dataset import FEW_CODES, Dataset, Split, TargetEncoding

logger = logging.getLogger(__name__)

_N_SUSPECTS = 5
_FEWEST_ROWS = 20
_MOST_ROWS = 20_000
_LEAK_R2_CLASSES = 0.9
_LEAK_R2_VALUES = 0.98  # measured on the target's ranks


def _subject(encoder: FeatureEncoder) -> str:
    if encoder.sources == (encoder.name,):
        return f"Column {quoted(encoder.name)}"
    return f"{quoted(encoder.name)}, made of {' and '.join(map(quoted, encoder.sources))},"


def warn_of_leaks(dataset: Dataset, split: Split, information: Doubles, seed: int) -> None:
    """Warn of each leading feature from which a small tree predicts the target almost exactly."""
    training, validation = (
        np.random.default_rng(seed).permutation(part)[:_MOST_ROWS] for part in split
    )
    schema = dataset.schema
    rows = np.concatenate([training, validation])
    y = dataset.as_regression(rows)
    if not dataset.n_classes:
        y = rankdata(y, axis=0)
    min_r2 = _LEAK_R2_CLASSES if dataset.n_classes else _LEAK_R2_VALUES
    y_train, y_val = np.split(y, [len(training)])
    if not len(information) or len(validation) < _FEWEST_ROWS or not np.ptp(y_val, axis=0).any():
        return
    means = TargetEncoding.fit(dataset, training, seed).summaries()[rows]
    codes = np.where(np.array(schema.code_counts) <= FEW_CODES, dataset.rows.codes[rows], means)
    features = [*dataset.rows.numbers[rows].T, *codes.T]
    explained: dict[int, float] = {}
    for i in np.argsort(-information, kind="stable")[:_N_SUSPECTS]:
        x = np.nan_to_num(rankdata(features[i], nan_policy="omit"))[:, None]
        tree = DecisionTreeRegressor(max_leaf_nodes=64, min_samples_leaf=3, random_state=0)
        predicted = tree.fit(x[: len(training)], y_train).predict(x[len(training) :])
        # Many classes are one target, but a leak of any one of several targets counts.
        pooling = "variance_weighted" if dataset.n_classes else "raw_values"
        r2 = np.max(
            r2_score(y_val, predicted, multioutput=pooling) * np.ptp(y_val, axis=0).astype(bool)
        )
        if r2 >= min_r2:
            explained[int(i)] = r2
    reported = list[set[str]]()
    encoders = {place: schema.features[place].encoder for place in explained}
    # Plain columns come first, so that features generated from a leak are not reported again.
    for place in sorted(explained, key=lambda i: isinstance(encoders[i], Generated)):
        columns = set(encoders[place].sources)
        if any(earlier <= columns for earlier in reported):
            continue
        reported.append(columns)
        logger.warning(
            worded(
                "%s alone predicts %s almost perfectly (R² %.3f on held-out rows). If it "
                f"is not known until the outcome is, it is a leak: leave it out with {opt.drop}."
            ),
            _subject(encoders[place]),
            "what the offset or trend leaves" if schema.linear else "the target",
            explained[place],
        )
