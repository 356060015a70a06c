"""`--from`."""

import numpy as np
import pyarrow.csv
import pytest
from sklearn.base import clone

from tests import support
from xf_runtime import InputError, Predictor
from xf_runtime._format import Card
from xf_trainer import ExcelFormerClassifier
from xf_trainer._data import EarlierModel

STORED = sorted((support.ROOT / "tests" / "compatibility").glob("format-[12]/*/model.json"))
STILL = {"learning_rate": 1e-7, "muon_rate": 0, "epochs": 0.1}


def assert_continued(folder, table):
    """With steps too small to matter, only what is fitted afresh may differ."""
    trained, card = support.train(table, init_model=folder, **STILL), Card.read(folder)
    assert (trained.graph.card.order, trained.graph.card.schema.crosses) == (
        card.order,
        card.schema.crosses,
    )
    old, new = EarlierModel.read(folder), EarlierModel(trained.graph.card, trained.weights)
    for i in range(card.architecture.n_members):
        before, after = (model.member(i, card.schema) for model in (old, new))
        assert before.keys() == after.keys()
        for name in before.keys() - {"head.output.bias", "embedding.category_values"}:
            np.testing.assert_allclose(after[name], before[name], atol=1e-4, err_msg=name)
    return trained.graph.card


@pytest.mark.parametrize("path", STORED, ids=lambda path: "/".join(path.parts[-3:-1]))
def test_a_released_model_is_continued_from_where_it_was(path):
    target = Card.read(path.parent).schema.target
    table = support.with_shops(support.orders(target.task, 100))
    if target.origin:
        table = support.with_column(table, "y", table["y"].to_numpy() + 1e6)
    assert_continued(path.parent, table)


@pytest.mark.parametrize("job", support.JOBS)
def test_every_kind_of_model_is_continued(models, job):
    table = support.with_extras(support.orders(Card.read(models(job)).schema.target.task, 100, 2))
    facts = assert_continued(models(job), table).training
    assert facts.get("threshold") == support.JOBS[job].get("threshold")


def test_forgetting_the_weights_draws_a_warning(tmp_path, caplog):
    table = support.orders()
    weighted = table.append_column("w", [np.linspace(1, 2, len(table))])
    support.save(support.train(weighted, weight="w", epochs=1), tmp_path)
    support.train(weighted, weight="w", init_model=tmp_path, **STILL)
    assert "no weights" not in caplog.text
    support.train(table, init_model=tmp_path, **STILL)
    assert "no weights" in caplog.text


def test_a_new_level_and_a_shift_are_learned_in_place(copy_of, tmp_path):
    def later(seed):
        table = support.orders("regression", 1_500, seed)
        is_new = np.arange(len(table)) % 4 == 0
        table = support.with_column(table, "size", np.where(is_new, "XXS", table["size"]))
        return support.with_column(table, "y", table["y"].to_numpy() + 10 + 20 * is_new)

    model, new = copy_of("regression"), later(2)
    pyarrow.csv.write_csv(later(1), tmp_path / "later.csv")
    stale = Predictor.load(model).predict(new)
    options = ("--target", "y", "--from", model, "--out", model, "--overwrite", "--threads", 1)
    assert "1 new" in support.succeed("xf-train", tmp_path / "later.csv", *options).stderr
    errors = Predictor.load(model).predict(new) - new["y"].to_numpy()
    assert abs(errors[::4].mean()) < 4
    assert abs(errors).mean() < 0.4 * abs(stale - new["y"].to_numpy()).mean()


@pytest.mark.parametrize(
    "change",
    [
        {"loss": "huber"},
        {"drop": ["city"]},
        {"d_model": 64},
        {"increasing": ["age"]},
        {"text": ["city"]},
    ],
)
def test_an_option_that_would_change_the_model_is_refused(models, change):
    with pytest.raises(InputError, match=f"{next(iter(change))}.? would change"):
        support.load(support.orders("regression"), init_model=models("regression"), **change)


def test_an_estimator_continues_another_on_rows_that_lack_a_class():
    frame = support.orders("multiclass").to_pandas()
    y, quick = frame.pop("y"), {"preset": "fast", "epochs": 3}
    first = ExcelFormerClassifier(**quick, split_time="placed").fit(frame, y)
    second = clone(ExcelFormerClassifier(**quick, init_model=first)).fit(
        frame[y != "mid"], y[y != "mid"]
    )
    assert second._predictor._bundle.graph.card.training["split_time"] == "placed"
    assert second.classes_.tolist() == ["high", "low", "mid"]
    assert second.score(frame[y != "mid"], y[y != "mid"]) > 0.9
