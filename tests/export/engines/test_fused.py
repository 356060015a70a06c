"""The fused kernel's arithmetic, in Triton's interpreter, and its compilation."""

import json
import re
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
import triton

from tests import support
from tests.support import refusal, succeed
from xf_export._architectures.folding import read_checkpoint
from xf_export._engines.fused import compile_kernel, has_known_launch, pack_fused
from xf_export._onnx.verify import evaluator
from xf_runtime._format.graph_file import GraphFile
from xf_runtime._format.probes import TOLERANCES
from xf_runtime._schema.encoder import Encoder
from xf_runtime._tables.batch import Batch, Source

ALL_LEAD = {"n_leading": 128, "n_blocks": 0, "n_layers": 2, "d_hidden": 128}  # as in architecture 1
SHAPES = {
    "one number": lambda: (support.orders().select(["price", "y"]), {}),
    "only categories": lambda: (support.orders().select(["city", "size", "y"]), {"d_model": 16}),
    "three lead, three pools": lambda: (
        support.orders("regression"),
        {"n_leading": 3, "n_layers": 3, "d_hidden": 96, "n_blocks": 2},
    ),
    "none lead, a hidden layer": lambda: (wide(9, 2), {"n_leading": 0, "d_hidden": 40}),
    "28 features, 20 classes": lambda: (wide(28, 20), {"n_layers": 2, "d_hidden": 128}),
    "a head of 256": lambda: (wide(28, 2), {"n_leading": 8, "d_hidden": 256}),
    "200 features": lambda: (wide(200, 2), {"max_features": 200, "d_hidden": 128}),
    "all 70 lead": lambda: (wide(70, 2), ALL_LEAD | {"max_features": 70}),
    "all 40 lead, d = 64": lambda: (wide(40, 2), ALL_LEAD | {"d_model": 64}),
}


def wide(n_features, n_classes):
    columns = np.random.default_rng(0).uniform(size=(n_features, 200))
    y = (columns[0] * n_classes).astype(int)
    return pa.table(
        {f"x{i}": x for i, x in enumerate(columns)} | {"y": y.astype(str).astype(object) + "c"}
    )


@pytest.fixture(scope="module")
def folders(models, tmp_path_factory):
    root, tables = tmp_path_factory.mktemp("fused"), {}
    for task in (*support.TASKS, *support.JOBS):
        succeed("xf-export", models(task), "--out", root / task)
        tables[task] = support.with_extras(support.dirty_orders(19))
    for name, make in SHAPES.items():
        table, settings = make()
        support.save(support.train(table, **settings, epochs=3, attenuation=1.0), root / name)
        tables[name] = table[:5]
    for name, table in tables.items():
        card = GraphFile.read(root / name).card
        rows, probes = (
            Encoder(card.schema).encode(Batch(table, Source(name)))[0],
            card.probes.rows[30::2],
        )
        numbers, codes = (
            np.vstack([rows.numbers, probes.numbers]),
            np.vstack([rows.codes, probes.codes]),
        )
        np.savez(root / name / "rows.npz", numbers=numbers, codes=codes)
    command = [sys.executable, "-m", "tests.export.engines.interpret", *root.iterdir()]
    subprocess.run(command, cwd=support.ROOT, check=True)
    return root


@pytest.mark.parametrize("name", [*support.TASKS, *support.JOBS, *SHAPES])
def test_the_kernel_matches_the_graph(folders, name):
    graph, rows = GraphFile.read(folders / name), np.load(folders / name / "rows.npz")
    expected = evaluator(graph.content)({key: cells for key, cells in rows.items() if cells.size})
    found = np.load(folders / name / "interpreted.npy")
    assert found.shape == expected.shape
    assert graph.card.task.error(found, expected) < TOLERANCES["fp16"] / 2


@pytest.mark.parametrize("name", support.JOBS)
def test_every_link_and_the_ramps_compile(folders, name):
    assert compile_kernel(pack_fused(read_checkpoint(folders / name)).constants, 90).asm["cubin"]


@pytest.mark.parametrize("arch", [80, 89, 90])
@pytest.mark.parametrize(
    "name", ["binary", "28 features, 20 classes", "a head of 256", "all 40 lead, d = 64"]
)
def test_it_compiles_to_tensor_cores_and_hardly_spills(folders, name, arch, tmp_path):
    kernel = compile_kernel(pack_fused(read_checkpoint(folders / name)).constants, arch)
    (tmp_path / "kernel.cubin").write_bytes(kernel.asm["cubin"])
    command = [
        triton.knobs.nvidia.cuobjdump.path,
        "--dump-resource-usage",
        tmp_path / "kernel.cubin",
    ]
    usage = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    n_spilled_bytes = int(re.search(r"STACK:(\d+)", usage)[1])
    # The assembler gives up a few words where that fits one more block on a multiprocessor.
    assert n_spilled_bytes <= (512 if "d = 64" in name else 32), usage
    assert kernel.metadata.shared <= 64 * 1024
    assert ("wgmma.mma_async" if arch == 90 else "mma.sync") in kernel.asm["ptx"]


def test_past_64_leading_tokens_a_tile_has_more_warps(folders):
    kernel = compile_kernel(pack_fused(read_checkpoint(folders / "all 70 lead")).constants, 89)
    assert kernel.metadata.num_warps == 8


def test_a_launch_that_the_runtime_does_not_know_is_noticed(folders):
    kernel = compile_kernel(pack_fused(read_checkpoint(folders / "binary")).constants, 90)

    def is_known(old="", new="", **changes):
        metadata = SimpleNamespace(**kernel.metadata._asdict() | changes)
        ptx = kernel.asm["ptx"].replace(old, new, 1)
        return has_known_launch(SimpleNamespace(metadata=metadata, asm={"ptx": ptx}))

    assert is_known()
    assert not is_known("_param_8", "_param_8,\n.param .u64 excelformer_param_9")
    assert not is_known(".param .u32", ".param .u64")
    assert not is_known(".reqntid 128", ".reqntid 256")
    assert not is_known(global_scratch_size=64)
    assert not is_known(num_ctas=2)


def test_exporting_needs_no_gpu_and_no_torch(model):
    script = (
        "import sys; sys.modules['torch'] = None;"
        "from xf_export import export_model; export_model(sys.argv[1], fused=True, gpu_arch=89)"
    )
    subprocess.run([sys.executable, "-c", script, model], check=True)
    (cubin,) = model.glob("engines/*.cubin")
    assert cubin.read_bytes().startswith(b"\x7fELF")
    (record,) = json.loads(succeed("xf-inspect", model, "--json").stdout)["engines"]
    assert (record["backend"], record["gpu_arch"], record["precision"]) == ("fused", 89, "fp16")


@pytest.mark.parametrize(
    ("n_features", "settings", "message"),
    [
        (129, {"max_features": 129, "n_leading": 129}, "n_leading of at most 128"),
        (3, {"n_heads": 4}, "heads 16 wide"),
        (3, {"lookup": 0}, "looked-up"),
    ],
)
def test_other_shapes_are_pointed_to_tensorrt(tmp_path, n_features, settings, message):
    support.save(support.train(wide(n_features, 2), **settings, epochs=1), tmp_path)
    error = refusal("xf-export", tmp_path, "--fused", "--gpu-arch", 90)
    assert message in error
    assert "--trt" in error
    assert not (tmp_path / "model.fp16.onnx").exists()


@pytest.mark.no_gpu
def test_with_no_gpu_the_architecture_must_be_given(model):
    assert "--gpu-arch" in refusal("xf-export", model, "--fused")
    assert "not 75" in refusal("xf-export", model, "--fused", "--gpu-arch", 75)
