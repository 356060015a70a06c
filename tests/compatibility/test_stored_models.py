"""A model saved by a release opens, whole, in every later one."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from tests.support import succeed
from xf_runtime._format.card import Card
from xf_runtime._format.engine_file import EngineFile, EngineRecord
from xf_runtime._format.graph_file import GraphFile
from xf_runtime._format.migrations import FORMAT_VERSION

HERE = Path(__file__).parent
GRAPHS = sorted(HERE.glob("*/*/*.onnx"))
FOLDERS = sorted({graph.parent for graph in GRAPHS})


def name(path):
    return str(path.relative_to(HERE))


def assert_predicts_as_stored(model, folder, tmp_path, tolerance=1e-4, backend="auto"):
    files = (folder.parent / "rows.csv", "--out", tmp_path / "scores.parquet")
    succeed("xf-score", model, *files, "--backend", backend)
    found = pq.read_table(tmp_path / "scores.parquet").to_pydict()
    expected = json.loads((folder.parent / "expected.json").read_text())[folder.name]
    assert list(found) == list(expected)
    scale = json.loads((folder / "model.json").read_text())["schema"]["target"]["scale"]
    for column, values in expected.items():
        if isinstance(values[0], float):
            np.testing.assert_allclose(found[column], values, rtol=0, atol=tolerance * scale)
        elif tolerance == 1e-4:  # a coarser graph may tip a close call
            assert found[column] == values


def test_every_format_has_stored_models():
    assert {folder.name for folder in HERE.glob("format-*")} == {
        f"format-{i + 1}" for i in range(FORMAT_VERSION)
    }


@pytest.mark.parametrize("graph", GRAPHS, ids=name)
def test_a_stored_graph_scores(graph, tmp_path):
    assert_predicts_as_stored(
        graph, graph.parent, tmp_path, 1e-4 if graph.name == "model.onnx" else 2e-2
    )


@pytest.mark.parametrize(
    "graph",
    [
        g
        for g in GRAPHS
        if g.name == "model.onnx" and g.parts[-3] != "format-1" and "paper" not in g.parts[-2]
    ],
    ids=name,
)
def test_a_stored_graph_with_a_kernels_index_scores_natively(graph, tmp_path):
    assert_predicts_as_stored(graph, graph.parent, tmp_path, backend="native")


@pytest.mark.parametrize("folder", FOLDERS, ids=name)
def test_stored_weights_export_again(folder, tmp_path):
    assert "mutual information" in succeed("xf-inspect", folder).stdout
    succeed("xf-export", folder, "--out", tmp_path / "copy")
    assert_predicts_as_stored(tmp_path / "copy", folder, tmp_path)


def test_format_1_gains_the_years_of_its_dates_and_keeps_its_checksum():
    card = Card.read(folder := next(HERE.glob("kernel-1/*/model.json")).parent)
    assert [column.years for column in card.schema.columns if column.parts] == [(2022, 2023)]
    assert card.to_json() == json.loads((folder / "model.json").read_text())


@pytest.mark.parametrize("folder", FOLDERS, ids=name)
def test_a_migrated_card_is_whole_in_the_newest_format(folder):
    card = Card.read(folder)
    rewritten = Card.parse(replace(card).to_text().encode(), "the copy")
    assert rewritten.stored["format_version"] == FORMAT_VERSION
    assert (rewritten.schema, rewritten.provenance) == (card.schema, card.provenance)
    assert len(card.reference.unseen_shares) == len(card.schema.features)
    assert card.provenance.network.d_model == card.architecture.d_model
    assert card.provenance.n_rows == card.training["rows"]


@pytest.mark.parametrize("stored", ["kernel-1/multiclass-bagged", "format-2/binary"])
def test_exporting_an_old_folder_leaves_its_card_and_its_engines_valid(tmp_path, stored):
    folder = shutil.copytree(HERE / stored, tmp_path / "model")
    card, graph = (folder / "model.json").read_bytes(), GraphFile.read(folder)
    built = {"library": "tensorrt", "library_version": "10", "gpu": None, "gpu_arch": None}
    record = EngineRecord(
        backend="tensorrt", graph_sha256=graph.sha256, precision="fp32", max_batch=8, **built
    )
    EngineFile(record, b"plan").write(folder)
    succeed("xf-export", folder)
    assert (folder / "model.json").read_bytes() == card
    assert EngineFile.read(folder, "tensorrt").content == b"plan"
