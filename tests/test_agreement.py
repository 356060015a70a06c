"""One table gives one model, from every format and every entry point."""

import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

from tests import support
from xf_runtime import Predictor
from xf_trainer import ExcelFormerClassifier

CLEAN = support.orders(n_rows=300).drop_columns(["id", "size"]).to_pandas()
WEIGHTS = np.random.default_rng(0).integers(1, 9, len(CLEAN)) * 500


def as_people_spell_it():
    cases = np.array([str, str, str, str.upper, str.title, " {} ".format])[np.arange(300) % 6]
    labels = [spell(label) for spell, label in zip(cases, CLEAN["y"], strict=True)]
    return CLEAN.assign(y=labels, w=[f"${weight:,.2f}" for weight in WEIGHTS])


def written(frame, kind, folder):
    """Return the words that name the table to a command."""
    if kind == "sqlite":
        with closing(sqlite3.connect(folder / "t.db")) as connection:
            frame.assign(member=frame["member"].astype(str)).to_sql("t", connection, index=False)
        return [f"sqlite:///{folder / 't.db'}", "--query", "SELECT * FROM t"]
    write = {"csv": frame.to_csv, "parquet": frame.to_parquet, "xlsx": frame.to_excel}[kind]
    write(path := folder / f"t.{kind}", index=False)
    return [path]


@pytest.fixture(scope="module")
def expected():
    model = ExcelFormerClassifier("fast", epochs=4, threads=1)
    rows = CLEAN.drop(columns="y")
    return model.fit(rows, CLEAN["y"], sample_weight=WEIGHTS).predict_proba(rows)


@pytest.mark.parametrize("kind", ["csv", "parquet", "xlsx", "sqlite"])
def test_the_commands_agree_with_an_estimator(kind, expected, tmp_path, quick_config, monkeypatch):
    monkeypatch.setattr("xf_trainer._training.render", lambda *_: "")
    table, model = written(as_people_spell_it(), kind, tmp_path), tmp_path / "model"
    options = ("--target", "y", "--weight", "w", "--config", quick_config, "--out", model)
    support.succeed("xf-train", *table, *options)
    np.testing.assert_allclose(Predictor.load(model).predict_proba(CLEAN), expected, atol=1e-6)

    support.succeed("xf-score", model, *table, "--out", tmp_path / "scores.parquet")
    scores = pd.read_parquet(tmp_path / "scores.parquet")
    np.testing.assert_allclose(scores[["probability_no", "probability_yes"]], expected, atol=1e-6)
