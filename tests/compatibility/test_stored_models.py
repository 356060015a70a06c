"""A model saved by a release opens, whole, in every later one."""

import json
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from tests.support import succeed
from xf_runtime._format.card import FORMAT_VERSION, Card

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
    assert card.to_json()["sha256"].encode() in (folder / "model.onnx").read_bytes()
