"""CatBoost at its defaults beside `default`, on raw CSVs."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import catboost
import click
import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedKFold, train_test_split

from benchmarks.harness import Result, data_argument, heading, remembered, row, run, work_option
from benchmarks.tables import error, manifest, scored_error
from xf_trainer import ExcelFormerClassifier

QUIET = {"verbose": 0, "thread_count": 1, "allow_writing_files": False}


def pool(x: pd.DataFrame, y: Any = None, text: Sequence[str] = (), **more: Any) -> catboost.Pool:
    words = [name for name in x.select_dtypes(exclude="number") if name not in text]
    filled = x.astype(dict.fromkeys(words, str)).fillna(dict.fromkeys(words, ""))
    return catboost.Pool(filled, y, cat_features=words, text_features=list(text), **more)


def fit(task: str, x: pd.DataFrame, y: pd.Series, **options: object) -> catboost.CatBoost:
    kind = catboost.CatBoostRegressor if task == "regression" else catboost.CatBoostClassifier
    text = list(x.select_dtypes(exclude="number"))
    return kind(verbose=0, allow_writing_files=False, cat_features=text).fit(x, y, **options)


def predict(model: catboost.CatBoost, x: pd.DataFrame) -> np.ndarray:
    return getattr(model, "predict_proba", model.predict)(x)


def filled(frame: pd.DataFrame) -> pd.DataFrame:
    """CatBoost takes no gaps in text."""
    return frame.fillna(dict.fromkeys(frame.select_dtypes(exclude="number"), ""))


@click.group(help=__doc__)
def main() -> None:
    pass


def measure_raw(path: Path, facts: dict, folder: Path) -> Result:
    header, *lines = path.read_text("utf-8").splitlines(keepends=True)
    folder.mkdir(parents=True, exist_ok=True)
    frames = {}
    for split, part in zip(
        ("train", "test"), train_test_split(lines, test_size=0.2, random_state=0), strict=True
    ):
        (folder / f"{split}.csv").write_text(header + "".join(part), "utf-8")
        frames[split] = filled(
            pd.read_csv(folder / f"{split}.csv", sep=None, engine="python", skipinitialspace=True)
        )
    y, truth = (frame.pop(facts["target"]) for frame in frames.values())
    usage = run(
        "xf-train",
        folder / "train.csv",
        "--target",
        facts["target"],
        "--out",
        folder / "model",
        "--overwrite",
    )
    return {
        "ours": scored_error(folder / "model", folder / "test.csv", truth),
        "catboost": error(truth, predict(fit(facts["task"], frames["train"], y), frames["test"])),
        "seconds": usage.seconds,
    }


@main.command()
@data_argument
@work_option
def raw(data: Path, work: Path) -> None:
    """Both learn from the same four fifths of each file's lines, with no hints."""
    heading("Table", "Ours", "CatBoost", "Ratio", "Seconds")
    for name, facts in manifest(data)["raw"].items():
        path = (data / "raw" / name).with_suffix(".csv")
        folder = work / "raw" / path.stem
        found = remembered(folder / "result.json", partial(measure_raw, path, facts, folder))
        ours, theirs = found["ours"], found["catboost"]
        row(
            [
                path.stem,
                f"{ours:.5g}",
                f"{theirs:.5g}",
                f"{ours / theirs:.3f}",
                f"{found['seconds']:.0f}",
            ]
        )


def measure_fold(x: pd.DataFrame, y: pd.Series, learned: np.ndarray, held: np.ndarray) -> Result:
    ours = ExcelFormerClassifier().fit(x.iloc[learned], y.iloc[learned])
    trees = fit("binary", filled(x).iloc[learned], y.iloc[learned])
    return {
        "ours": error(y.iloc[held], ours.predict_proba(x.iloc[held])),
        "catboost": error(y.iloc[held], predict(trees, filled(x).iloc[held])),
    }


@main.command()
@data_argument
@work_option
def titanic(data: Path, work: Path) -> None:
    """Five-fold cross-validation, because one split of so small a table is too noisy."""
    x = pd.read_csv(data / "raw" / "titanic.csv")
    y = x.pop(manifest(data)["raw"]["titanic"]["target"])
    folds = StratifiedKFold(5, shuffle=True, random_state=0).split(x, y)
    found = pd.DataFrame(
        remembered(work / "titanic" / f"{i}.json", partial(measure_fold, x, y, *split))
        for i, split in enumerate(folds)
    )
    heading("Ours", "CatBoost", "Ahead on")
    n_ahead = (found["ours"] < found["catboost"]).sum()
    row([*(f"{mean:.4f}" for mean in found.mean()), f"{n_ahead} of {len(found)}"])


if __name__ == "__main__":
    main()
