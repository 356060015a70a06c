"""A model's folder is the old one or the new one, whatever else is going on."""

import stat

import pytest

from tests import support
from xf_export import _onnx, export_model
from xf_runtime import InputError, ModelError, Predictor
from xf_trainer._workspace import open_workspace


def replace_with(model, other):
    with open_workspace(model, overwrite=True) as workspace:
        workspace.publish({path.name: path.read_bytes() for path in other.iterdir()})


def test_replacing_keeps_the_mode_and_names_the_graphs_that_go(model, models, caplog):
    export_model(model, precision="fp16")
    model.chmod(0o750)
    replace_with(model, models("regression"))
    assert stat.S_IMODE(model.stat().st_mode) == 0o750
    assert "Removed with the old model: model.fp16.onnx." in caplog.text


def test_an_export_does_not_write_into_the_model_that_replaced_its_own(model, models, monkeypatch):
    export_graph = _onnx.export_graph

    def overtaken(*arguments):
        replace_with(model, models("regression"))
        return export_graph(*arguments)

    monkeypatch.setattr(_onnx, "export_graph", overtaken)
    with pytest.raises(ModelError, match="another model replaced"):
        export_model(model)
    assert Predictor.load(model).task == "regression"


def test_a_model_that_a_kill_left_aside_is_put_back(model, orders_csv):
    (partial := model.with_suffix(".partial")).mkdir()
    (partial / "xf-train.lock").touch()
    model.rename(partial / "replaced")
    message = support.refusal("xf-train", orders_csv, "--target", "y", "--out", model)
    assert "already holds a model" in message
    assert Predictor.load(model).task == "binary"
    assert not partial.exists()


@pytest.mark.usefixtures("steady_clock")
def test_the_card_says_what_a_time_limit_left(caplog):
    facts = support.train(support.orders(), epochs=100_000, time_limit=3).graph.card.training
    assert facts["planned_epochs"] == 100_000
    assert facts["recipe"]["epochs"] < 50_000
    assert "of the 1e+05 epochs planned" in caplog.text


@pytest.mark.usefixtures("steady_clock")
def test_a_time_limit_that_leaves_nothing_learned_is_refused():
    with pytest.raises(InputError, match=r"no better than a constant.*about [\d,]+ seconds"):
        support.train(support.orders(), epochs=500, time_limit=0.01)


def test_a_failed_export_or_report_does_not_lose_the_training(
    orders_csv, quick_config, tmp_path, monkeypatch
):
    command = (
        "xf-train",
        orders_csv,
        "--target",
        "y",
        "--config",
        quick_config,
        "--out",
        tmp_path / "m",
    )
    with monkeypatch.context() as patch:
        patch.setattr("xf_trainer._stages.package.export_graph", lambda *_: 1 / 0)
        error = support.refusal(*command)
    support.succeed("xf-export", kept := error.partition("xf-export ")[2].split()[0])
    expected = Predictor.load(kept).score(support.orders())

    monkeypatch.setattr("xf_trainer._training.render", lambda *_: 1 / 0)
    assert "report could not be made" in support.succeed(*command, "--resume").stderr
    assert Predictor.load(tmp_path / "m").score(support.orders()).equals(expected)
