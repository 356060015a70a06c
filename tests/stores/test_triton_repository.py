"""The repository's layout, against Triton's own schema and rules. No server is started."""

import json
import runpy
import subprocess
import sys
from types import SimpleNamespace

import pytest
from google.protobuf import json_format, text_format
from tritonclient.grpc.model_config_pb2 import ModelConfig

from tests.support import refusal, succeed
from xf_runtime import triton


def config_of(folder):
    return text_format.Parse((folder / "config.pbtxt").read_text(), ModelConfig())


@pytest.fixture
def load_all(monkeypatch):
    """Loads each version of each model as Triton would, and gives their precisions."""
    monkeypatch.setitem(sys.modules, "triton_python_backend_utils", SimpleNamespace())
    monkeypatch.setattr(triton, "_old_pybind", lambda backend: None)

    def load(version):
        served = runpy.run_path(version / "model.py")["TritonPythonModel"]()
        config = json_format.MessageToDict(
            config_of(version.parent),
            preserving_proto_field_name=True,
            always_print_fields_with_no_presence=True,
        )
        served.initialize(
            {
                "model_config": json.dumps(config),
                "model_repository": str(version.parent),
                "model_version": version.name,
                "model_instance_kind": "CPU",
            }
        )
        return served._predictor.report()["precision"]

    return lambda repository: {
        folder.name: [load(version) for version in sorted(folder.glob("[0-9]"))]
        for folder in repository.iterdir()  # hidden ones too
    }


def test_each_version_loads_in_its_own_precision(model, orders_csv, tmp_path, load_all):
    export = ("xf-export", model, "--triton", repository := tmp_path / "repository")
    for options in (["--precision", "fp16"], [], ["--precision", "int8", "--data", orders_csv]):
        succeed(*export, *options)
    assert load_all(repository) == {"binary": ["fp16", "fp32", "int8"]}

    (tuned := config_of(repository / "binary")).parameters["precision"].string_value = "int8"
    mark = (path := repository / "binary" / "config.pbtxt").read_text().splitlines()[0]
    path.write_text(f"{mark}\n{tuned}")
    assert 'sets precision to "int8"' in refusal(*export)


@pytest.mark.parametrize("n_earlier", [0, 1])
def test_a_kill_leaves_nothing_where_triton_looks(model, tmp_path, load_all, n_earlier):
    export = ("xf-export", model, "--triton", repository := tmp_path / "repository")
    if n_earlier:
        succeed(*export, "--precision", "fp16")
    script = (
        "import os, shutil, xf_export._cli as c; shutil.move = lambda *_: os._exit(9); c.main()"
    )
    assert subprocess.call([sys.executable, "-c", script, *export[1:]]) == 9
    assert load_all(repository) == ({"binary": ["fp16"]} if n_earlier else {})
    succeed(*export)
    assert load_all(repository) == {"binary": ["fp16"] * n_earlier + ["fp32"]}
    assert not list(tmp_path.rglob("*.partial"))


def test_an_ensembles_steps_fit_together(copy_of, tmp_path):
    repository = tmp_path / "repository"
    succeed("xf-export", copy_of("intervals"), "--triton", repository, "--triton-ensemble")
    configs = {folder.name: config_of(folder) for folder in repository.iterdir()}
    ensemble = configs.pop("intervals")

    def shapes(tensors, names=None):
        return {names[t.name] if names else t.name: (t.data_type, list(t.dims)) for t in tensors}

    flowing = shapes(ensemble.input)
    for step in ensemble.ensemble_scheduling.step:
        config = configs.pop(step.model_name)
        assert shapes(config.input, step.input_map).items() <= flowing.items()
        flowing |= shapes(config.output, step.output_map)
    assert shapes(ensemble.output).items() <= flowing.items()
    assert not configs
