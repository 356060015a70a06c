"""The scenarios of test_mock_cuda.py, each run with the arguments NAME FOLDER MODEL..."""

import os
import sys
import threading
import traceback
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from tests import support
from tests.integration.mock_cuda import DRIVER, MockCuda, imported_by
from tests.servers import APART
from xf_runtime import BackendError, InputError, ModelError, Predictor
from xf_runtime._backends.gpu.dlpack import _contents
from xf_runtime._backends.onnx_runtime import cuda_session
from xf_runtime._format.card import Card
from xf_runtime._format.graph_file import GraphFile

os.environ["TRITON_INTERPRET"] = "1"


class OnMockGpu:
    """A torch tensor in the mock's memory, which says that it is on that GPU."""

    def __init__(self, mock, array, device):
        import torch

        self.mock, self.device = mock, device
        block = mock.memory[mock.allocate(array.nbytes, device)][0]
        self.array = block.view(array.dtype).reshape(array.shape)
        self.array[:], self.tensor = array, torch.from_numpy(self.array)

    def __getitem__(self, index):
        return self.tensor[index]

    def __dlpack_device__(self):
        return 2, self.device

    def __dlpack__(self):
        tensor = _contents(capsule := self.tensor.__dlpack__(), b"dltensor").contents
        tensor.device_type, tensor.device_index = self.__dlpack_device__()
        return capsule


def column_stack(parts):
    """This module is that array's library."""
    import torch

    first, *others = parts
    return OnMockGpu(first.mock, torch.column_stack([first.tensor, *others]).numpy(), first.device)


def interpret_launches(mock, model):
    """The kernel runs in Triton's interpreter, on the very buffers that the launch points to."""
    import torch

    from xf_export._architectures.folding import read_checkpoint
    from xf_export._engines.fused import pack_fused
    from xf_export._engines.fused_kernel import excelformer

    constants, lock, devices = (
        pack_fused(read_checkpoint(model)).constants,
        threading.Lock(),
        Counter(),
    )
    types = (np.float32, np.int32, np.float32, np.int32, np.float32, np.float16)

    def launch(shape, values):
        *pointers, n_rows, first_scratch, second_scratch = values
        assert (shape[1:], first_scratch, second_scratch) == ([1, 1, 128, 1, 1], 0, 0)
        assert not any(address % 16 for address in pointers)
        buffers = [
            mock.view(p).view(t) if p else np.zeros(0, t)
            for p, t in zip(pointers, types, strict=True)
        ]
        with lock, np.errstate(all="ignore"):
            devices[mock.device] += n_rows
            excelformer[(shape[0],)](*map(torch.from_numpy, buffers), n_rows, **constants)

    mock.launch = launch
    return devices


def fused(folder, *models):
    mock, table = (
        MockCuda(folder, {"libcuda.so.1": DRIVER}, n_devices=2),
        support.with_extras(support.dirty_orders(70)),
    )
    for model in models:
        interpret_launches(mock, model)
        with Predictor.load(model) as predictor:
            found, expected = (
                support.outputs(own, table) for own in (predictor, Predictor.load(model, "cpu"))
            )
            assert predictor.backend == "fused"
            assert Card.read(model).task.error(found, expected) < 3e-3
    del mock.open["copies to the host"]
    assert (mock.faults, mock.memory, +mock.open) == ([], {}, {})


def several_and_resident(folder, model):
    mock = MockCuda(folder, {"libcuda.so.1": DRIVER}, n_devices=2)
    devices, x = (
        interpret_launches(mock, model),
        np.random.default_rng(0).random((330, 3), np.float32),
    )
    expected = Predictor.load(model, "cpu").predict_proba(x)
    predictor = Predictor.load(model, "fused", device_index="all")
    assert (predictor.report()["hardware"], devices) == ("Mock, Mock", {0: 65, 1: 65})  # the probes
    np.testing.assert_allclose(predictor.predict_proba(x), expected, atol=3e-3)
    assert min(devices.values()) > 65

    rows, out = OnMockGpu(mock, x[:100], 1), OnMockGpu(mock, np.zeros((100, 2), np.float32), 1)
    n_copies = mock.open["copies to the host"]
    predictor.predict_into(rows, out)
    assert mock.open["copies to the host"] == n_copies
    np.testing.assert_allclose(out.array, expected[:100], atol=3e-3)
    np.testing.assert_array_equal(predictor.predict_proba(rows), out.array)
    transposed = OnMockGpu(mock, x[:3], 1)
    transposed.tensor = transposed.tensor.T
    for call, message in (
        (partial(predictor.predict, OnMockGpu(mock, x.astype(float), 0)), "float32"),
        (partial(predictor.predict, transposed), "row by row"),
        (partial(predictor.predict, out), "takes 3"),
        (partial(predictor.predict_into, rows, rows), "100 x 2"),
        (partial(predictor.predict_into, rows, out.array), "on a GPU"),
        (partial(Predictor.load(model, "cpu").predict, rows), "on GPU 1"),
    ):
        with pytest.raises(InputError, match=message):
            call()
    assert mock.faults == []


def placement(folder, *models):
    """Nothing is computed, so the self-check must refuse. But every node must be placed on CUDA."""
    sys.path.insert(0, str(APART))
    provider = APART / "onnxruntime" / "capi" / "libonnxruntime_providers_cuda.so"
    mock = MockCuda(folder, imported_by(provider))
    for model in models:
        for precision in ("fp32", "fp16"):
            assert (
                cuda_session(GraphFile.read(model, precision).content, 0)
                .get_providers()[0]
                .startswith("CUDA")
            )
    with pytest.raises((ModelError, BackendError)):
        Predictor.load(models[0], "cuda")
    assert mock.faults == []


if __name__ == "__main__":
    status = 0
    try:
        globals()[sys.argv[1]](*map(Path, sys.argv[2:]))
    except BaseException:
        status = traceback.print_exc() or 1
    sys.stdout.flush()
    os._exit(status)
