"""Each kind of problem on public tables, beside CatBoost. Without MORE, some are left out."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd
from catboost import CatBoost, CatBoostClassifier, CatBoostRegressor, Pool
from sklearn import metrics

from benchmarks import structure, vectors
from benchmarks.catboost_peer import QUIET, pool
from benchmarks.harness import Result, data_argument, heading, remembered, row, work_option
from xf_trainer import ExcelFormerClassifier, ExcelFormerRegressor

_LEVELS = [0.05, 0.5, 0.95]
_POWERS = {"poisson": 1, "tweedie": 1.5, "gamma": 2}


def halves(frame: pd.DataFrame, target: str) -> list[tuple[pd.DataFrame, pd.Series]]:
    """Three quarters of the rows to learn from, and the rest to be measured on."""
    frame = frame.sample(frac=1, random_state=0, ignore_index=True)
    parts = frame[: 3 * len(frame) // 4], frame[3 * len(frame) // 4 :]
    return [(part.drop(columns=target), part[target]) for part in parts]


def stopped(model: CatBoost, rows: Pool) -> CatBoost:
    """At its defaults, but stopped by a fifth of the rows, without which it overfits claims."""
    places = np.arange(rows.num_row())
    return model.fit(rows.slice(places[places % 5 > 0]), eval_set=rows.slice(places[::5]))


def deviance(frame: pd.DataFrame, target: str, loss: str, exposure: str | None = None) -> Result:
    (x, y), (new, truth) = halves(frame, target)
    ours = ExcelFormerRegressor(loss=loss, exposure=exposure, threads=1).fit(x, y)
    years, new_years = (part[exposure] if exposure else np.ones(len(part)) for part in (x, new))
    # CatBoost has no gamma loss, and its Tweedie loss wants a mean near 1.
    power, mean, others = _POWERS[loss], y.sum() / years.sum(), x.columns.difference([exposure])
    name = "Poisson" if power == 1 else f"Tweedie:variance_power={min(power, 1.99)}"
    trees = stopped(
        CatBoostRegressor(loss_function=name, **QUIET),
        pool(x[others], y / years / mean, weight=years),
    )
    total = ours.predict(x).sum() / y.sum()
    error = partial(metrics.mean_tweedie_deviance, truth, power=power)
    return {
        "ours": error(ours.predict(new)),
        "peer": error(trees.predict(pool(new[others]), "Exponent") * mean * new_years),
        "note": f"constant {error(mean * new_years):.4g}; total {total:.3f}",
    }


def quantiles(frame: pd.DataFrame, target: str) -> Result:
    (x, y), (new, truth) = halves(frame, target)
    ours = ExcelFormerRegressor(quantiles=_LEVELS, threads=1).fit(x, y).predict_quantiles(new)
    name = f"MultiQuantile:alpha={','.join(map(str, _LEVELS))}"
    trees = CatBoostRegressor(loss_function=name, **QUIET).fit(pool(x, y)).predict(pool(new))
    losses, covered = {}, []
    for who, found in {"ours": ours, "peer": trees}.items():
        pairs = zip(found.T, _LEVELS, strict=True)
        losses[who] = np.mean([metrics.mean_pinball_loss(truth, q, alpha=a) for q, a in pairs])
        covered.append(truth.between(found[:, 0], found[:, -1]).mean())
    return losses | {"note": "covers {:.1%}, CatBoost {:.1%}".format(*covered)}


def error_of(model: Any, new: Any, truth: pd.Series) -> float:
    if hasattr(model, "predict_proba"):
        return 1 - metrics.roc_auc_score(truth, model.predict_proba(new)[:, 1])
    return metrics.root_mean_squared_error(truth, model.predict(new))


def estimator(y: pd.Series, **options: Any) -> Any:
    return (ExcelFormerClassifier if y.nunique() == 2 else ExcelFormerRegressor)(
        threads=1, **options
    )


def monotone(frame: pd.DataFrame, target: str, **directions: list[str]) -> Result:
    (x, y), test = halves(frame, target)
    bound, free = (error_of(estimator(y, **own).fit(x, y), *test) for own in (directions, {}))
    return {"ours": bound, "peer": free, "note": "the peer is ours, unconstrained"}


def text(frame: pd.DataFrame, target: str) -> Result:
    (x, y), (new, truth) = halves(frame, target)
    trees = CatBoostClassifier(**QUIET).fit(pool(x, y, ["review"]))
    return {
        "ours": error_of(estimator(y, text=["review"]).fit(x, y), new, truth),
        "peer": error_of(trees, pool(new, text=["review"]), truth),
        "note": "",
    }


def update(frame: pd.DataFrame, target: str, ends: tuple[float, float, float]) -> Result:
    """`ends` cuts the rows into old ones, new ones and those to be measured on."""
    x, y = frame.drop(columns=target), frame[target]
    old, new, last = (int(share * len(frame)) for share in ends)
    models, seconds = [], []
    for rows in (slice(old), slice(old, new), slice(new)):
        start, earlier = time.process_time(), models[0] if rows.start else None
        models.append(estimator(y, init_model=earlier).fit(x[rows], y[rows]))
        seconds.append(time.process_time() - start)
    stale, updated, fresh = (error_of(model, x[new:last], y[new:last]) for model in models)
    note = f"the peer is ours, afresh; stale {stale:.4g}; {seconds[1] / seconds[2]:.0%} of its time"
    return {"ours": updated, "peer": fresh, "note": note}


def jobs(data: Path, more: Path) -> dict[str, Callable[[], Result]]:
    def arena(name: str) -> pd.DataFrame:
        frame = pd.read_parquet(data / "tabarena" / f"{name}.parquet").query("fold != 0")
        return frame.drop(columns="fold").sample(frac=1, random_state=0, ignore_index=True)

    def public(name: str) -> pd.DataFrame:
        return pd.read_csv(more / f"{name}.csv")

    cars, claims = public("mviBig"), public("AutoClaim")
    counts, costs = (
        cars.drop(columns=["whetherclm", other]) for other in ("claimcst0", "numclaims")
    )
    claims = claims.drop(
        columns=["POLICYNO", "PLCYDATE", "CLM_FREQ5", "CLM_AMT", "CLM_FLAG", "IN_YY"]
    )
    bikes = public("Bikeshare").drop(columns=["casual", "registered"])
    credit, houses, diamonds = map(arena, ("credit_card_clients_default", "houses", "diamonds"))
    default, value = credit.columns[-1], houses.columns[-1]
    return {
        "mviBig, Poisson": partial(deviance, counts, "numclaims", "poisson", "exposure"),
        "mviBig, Tweedie": partial(deviance, costs, "claimcst0", "tweedie", "exposure"),
        "AutoClaim, Tweedie": partial(deviance, claims, "CLM_AMT5", "tweedie"),
        "Bikeshare, Poisson": partial(deviance, bikes, "bikers", "poisson"),
        "diamonds, gamma": partial(deviance, diamonds, "price", "gamma"),
        "Bikeshare, quantiles": partial(quantiles, bikes, "bikers"),
        "houses, quantiles": partial(quantiles, houses, value),
        "diamonds, quantiles": partial(quantiles, diamonds, "price"),
        "credit, monotone": partial(
            monotone, credit, default, decreasing=["LIMIT_BAL", "PAY_AMT1", "PAY_AMT2"]
        ),
        "houses, monotone": partial(monotone, houses, value, increasing=["MedianIncome"]),
        "diamonds, monotone": partial(monotone, diamonds, "price", increasing=["carat"]),
        "movie_review, text": partial(text, public("movie_review").drop(columns="id"), "sentiment"),
        "fine_foods, text": partial(text, public("training_data"), "score"),
        "Bikeshare, update": partial(update, bikes, "bikers", (4 / 12, 5 / 12, 6 / 12)),
        "houses, update": partial(update, houses, value, (0.6, 0.75, 1)),
        "credit, update": partial(update, credit, default, (0.6, 0.75, 1)),
    }


@click.command(help=__doc__)
@data_argument
@click.argument(
    "more", required=False, type=click.Path(exists=True, file_okay=False, path_type=Path)
)
@click.option("--only", default="", help="The jobs whose name has this in it.")
@work_option
def main(data: Path, more: Path | None, only: str, work: Path) -> None:
    heading("Job", "Ours", "Peer", "Ratio", "Notes")
    offered = structure.jobs(data) | vectors.JOBS | (jobs(data, more) if more else {})
    for name, measure in offered.items():
        if only in name:
            found = remembered(work / "jobs" / f"{name}.json", measure)
            ours, peer = found["ours"], found["peer"]
            row([name, f"{ours:.4g}", f"{peer:.4g}", f"{ours / peer:.3f}", found["note"]])


if __name__ == "__main__":
    main()
