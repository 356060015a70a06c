"""The part of `benchmarks.jobs` that measures several targets, ranking, offsets and trends."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from catboost import CatBoostClassifier, CatBoostRanker, CatBoostRegressor
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.catboost_peer import QUIET, pool
from benchmarks.harness import Result
from xf_trainer import ExcelFormerClassifier, ExcelFormerRegressor


def _read(path: Path) -> tuple[pd.DataFrame, np.ndarray]:
    """Return a table, and whether each row is a test row."""
    frame = pd.read_parquet(path)
    return frame, (frame.pop("fold") == 0).to_numpy()


def several_targets(path: Path, targets: list[str]) -> Result:
    """Return the mean error over the targets. The peer is one CatBoost for each."""
    frame, is_test = _read(path)
    x, y = frame.drop(columns=targets), frame[targets].astype(float)
    has_labels = y.isin([0, 1]).all(axis=None)
    ours = ExcelFormerRegressor(threads=1).fit(x[~is_test], y[~is_test]).predict(x[is_test])
    kind = CatBoostClassifier if has_labels else CatBoostRegressor
    trees = [kind(**QUIET).fit(x[~is_test], y.loc[~is_test, name]) for name in targets]
    peer = [
        t.predict_proba(x[is_test])[:, 1] if has_labels else t.predict(x[is_test]) for t in trees
    ]

    def error(name: str, found: np.ndarray) -> float:
        if has_labels:
            return metrics.log_loss(y.loc[is_test, name], found)
        return metrics.root_mean_squared_error(y.loc[is_test, name], found) / y[name].std()

    errors = {
        k: np.mean(list(map(error, targets, v))) for k, v in (("ours", ours.T), ("peer", peer))
    }
    return errors | {"note": "mean log loss" if has_labels else "mean RMSE / standard deviation"}


def ranking(path: Path) -> Result:
    """Return 1 - NDCG@10, over five folds of whole queries."""
    frame = _read(path)[0].sort_values("query", ignore_index=True)
    y, queries = frame.pop("relevance").to_numpy(), frame["query"].to_numpy()
    x, scores = frame.drop(columns="query"), {k: np.zeros(len(y)) for k in ("ours", "peer")}
    for rows, held in GroupKFold(5).split(x, groups=queries):
        ours = ExcelFormerRegressor(rank_within="query", threads=1).fit(frame.iloc[rows], y[rows])
        trees = CatBoostRanker(loss_function="YetiRank", **QUIET)
        trees.fit(x.iloc[rows], y[rows], group_id=queries[rows])
        scores["ours"][held] = ours.predict(frame.iloc[held])
        scores["peer"][held] = trees.predict(x.iloc[held])
    judged = [r for q in np.unique(queries) if (r := queries == q).sum() > 1 and y[r].any()]
    return {
        who: 1 - np.mean([metrics.ndcg_score([2.0 ** y[r] - 1], [found[r]], k=10) for r in judged])
        for who, found in scores.items()
    } | {"note": "1 - NDCG@10; the peer is YetiRank"}


def offset(path: Path) -> Result:
    """Return the log loss of a correction to a logistic regression's out-of-fold log-odds."""
    x, is_test = _read(path)
    y = pd.factorize(x.pop(x.columns[-1]), sort=True)[0]
    numbers = x.select_dtypes("number")
    older = make_pipeline(StandardScaler(), LogisticRegression())
    odds = older.fit(numbers[~is_test], y[~is_test]).decision_function(numbers)
    odds[~is_test] = cross_val_predict(
        older, numbers[~is_test], y[~is_test], method="decision_function"
    )
    ours = ExcelFormerClassifier(offset="older", threads=1)
    ours.fit(x.assign(older=odds)[~is_test], y[~is_test])
    trees = CatBoostClassifier(**QUIET).fit(pool(x[~is_test], y[~is_test], baseline=odds[~is_test]))
    error = partial(metrics.log_loss, y[is_test])
    return {
        "ours": error(ours.predict_proba(x.assign(older=odds)[is_test])),
        "peer": error(trees.predict_proba(pool(x[is_test], baseline=odds[is_test]))),
        "note": f"log loss; uncorrected, {error(older.predict_proba(numbers[is_test])):.4g}",
    }


def trend(path: Path) -> Result:
    x, is_test = _read(path)
    y = x.pop("median")
    options = {"trend": ["date"], "split_time": "date", "threads": 1}
    ours = ExcelFormerRegressor(**options).fit(x[~is_test], y[~is_test])
    ranges = ExcelFormerRegressor(quantiles=[0.05, 0.95], **options).fit(x[~is_test], y[~is_test])
    covered = y[is_test].between(*ranges.predict_quantiles(x[is_test]).T).mean()
    days = x.assign(date=(pd.to_datetime(x["date"]) - pd.Timestamp(0)).dt.days)
    trees = CatBoostRegressor(**QUIET).fit(pool(days[~is_test], y[~is_test]))
    error = partial(metrics.root_mean_squared_error, y[is_test])
    return {
        "ours": error(ours.predict(x[is_test])),
        "peer": error(trees.predict(pool(days[is_test]))),
        "note": f"RMSE in the next year; a 90% interval covers {covered:.0%}",
    }


def jobs(data: Path) -> dict[str, Callable[[], Result]]:
    more = data / "more"
    manifest = json.loads((more / "manifest.json").read_text())
    return {
        **{
            f"{name}, several targets": partial(
                several_targets, more / f"{name}.parquet", facts["targets"]
            )
            for name, facts in manifest.items()
            if len(facts["targets"]) > 1
        },
        "search, ranking": partial(ranking, more / "search.parquet"),
        "churn, offset": partial(offset, data / "tabarena" / "Bank_Customer_Churn.parquet"),
        "texas_housing, trend": partial(trend, more / "texas_housing.parquet"),
    }
