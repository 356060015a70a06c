"""`default` on wide synthetic tables, with and without screening, beside CatBoost."""

from functools import partial
from pathlib import Path

import click
import numpy as np
import pandas as pd
from sklearn.datasets import make_classification

from benchmarks import catboost_peer
from benchmarks.harness import Result, heading, remembered, row, run, work_option
from benchmarks.tables import error, scored_error
from xf_runtime._format.card import Card

_N_TRAINING_ROWS, _N_ROWS = 5_000, 10_000


def sparse() -> tuple[np.ndarray, np.ndarray]:
    """25 features of 400 bear on the class."""
    return make_classification(
        _N_ROWS, 400, n_informative=15, n_redundant=10, n_clusters_per_class=3, random_state=1
    )


def correlated() -> tuple[np.ndarray, np.ndarray]:
    """200 noisy readings of 12 hidden causes."""
    random = np.random.default_rng(1)
    z = random.standard_normal((_N_ROWS, 12))
    x = z @ random.normal(0, 0.3, (12, 200)) + random.normal(0, 1.5, (_N_ROWS, 200))
    return x, z[:, 0] * z[:, 1] + np.sin(z[:, 2]) + z[:, 3:].sum(axis=1) / 3 > 0


def dense() -> tuple[np.ndarray, np.ndarray]:
    """200 weak features that add up."""
    random = np.random.default_rng(1)
    x = random.standard_normal((_N_ROWS, 200))
    return x, x @ random.standard_normal(200) + random.normal(0, 4, _N_ROWS) > 0


def measure(folder: Path, x: np.ndarray, y: np.ndarray) -> Result:
    frame, truth = pd.DataFrame(x).add_prefix("x"), pd.Series(y.astype(int))
    seen, new = slice(_N_TRAINING_ROWS), slice(_N_TRAINING_ROWS, None)
    training, test, model = folder / "train.parquet", folder / "test.parquet", folder / "model"
    frame.assign(y=truth)[seen].to_parquet(training)
    frame[new].to_parquet(test)

    def ours(*options: object) -> float:
        run("xf-train", training, "--target", "y", "--out", model, "--overwrite", *options)
        return scored_error(model, test, truth[new])

    screened, n_kept = ours(), len(Card.read(model).order)
    trees = catboost_peer.fit("binary", frame[seen], truth[seen])
    return {
        "kept": f"{n_kept} of {x.shape[1]}",
        "screened": screened,
        "whole": screened if n_kept == x.shape[1] else ours("--max-features", x.shape[1]),
        "catboost": error(truth[new], trees.predict_proba(frame[new])),
    }


@click.command(help=__doc__)
@work_option
def main(work: Path) -> None:
    heading("Table", "Features kept", "`default`", "With all the features", "CatBoost")
    for make in (sparse, correlated, dense):
        folder = work / "wide" / make.__name__
        found = remembered(folder / "result.json", partial(measure, folder, *make()))
        errors = (f"{found[name]:.4f}" for name in ("screened", "whole", "catboost"))
        row([make.__doc__, found["kept"], *errors])


if __name__ == "__main__":
    main()
