"""Libraries that print, crash or are half installed."""

import json
import subprocess
import sys

import pytest

from tests import support
from xf_runtime import InputError, Predictor
from xf_runtime._scoring.doctor import CHECKS, _remedy


def test_nothing_that_a_library_prints_reaches_the_scores(models, orders_csv):
    script = """
import ctypes, os
from xf_runtime._backends import NativeBackend
from xf_runtime._cli.score import main
run = NativeBackend.run
def noisy(*arguments):
    print("noise"), os.write(1, b"noise"), ctypes.CDLL(None).puts(b"noise")
    return run(*arguments)
NativeBackend.run = noisy
main()
"""
    command = [sys.executable, "-c", script, models("binary"), orders_csv, "--out", "-"]
    ended = subprocess.run(command, check=True, capture_output=True, text=True)
    assert (ended.stdout.count("\n"), "noise" in ended.stdout) == (601, False)
    assert "noise" in ended.stderr


@pytest.mark.no_gpu
def test_the_doctor_survives_a_library_that_crashes(tmp_path, monkeypatch):
    (tmp_path / "onnxruntime.py").write_text("import os; print('noise'); os.abort()")
    monkeypatch.syspath_prepend(tmp_path)
    checks = {
        own["name"]: own
        for own in json.loads(support.succeed("xf-inspect", "--doctor", "--json").stdout)
    }
    assert [name for name, own in checks.items() if own["can_run"]] == ["native"]
    assert "crashed" in checks["cpu"]["found"]
    assert "excelformer[cpu]" in checks["cpu"]["remedy"]
    assert "nvidia-smi" in checks["fused"]["remedy"]
    assert "onnxruntime" in checks["cuda"]["packages"]


def test_the_doctor_offers_what_the_driver_can_run():
    assert [_remedy(CHECKS["tensorrt"], cuda).split()[-1] for cuda in (12, 13)] == [
        "'excelformer[trt-cu12]'",
        "'excelformer[trt]'",
    ]


def test_an_array_on_a_gpu_is_refused_where_the_encoder_has_work(models):
    class OnGpu:
        def __dlpack_device__(self):
            return 2, 0

    with pytest.raises(InputError, match='column "placed" needs the host'):
        Predictor.load(models("binary")).predict(OnGpu())
