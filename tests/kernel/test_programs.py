"""The kernel under the address and undefined-behaviour sanitisers, and on an emulated Arm."""

import hashlib
import runpy
import shutil
import subprocess

import numpy as np
import pytest

from tests.kernel import programs
from tests.kernel.members import random_case
from tests.kernel.networks import SEEDS, network
from tests.kernel.programs import BAD_NETWORK, BAD_ROWS, BAD_SCRATCH, BAD_VARIANT, DRIVER, Call
from tests.support import ROOT
from xf_runtime._backends.native.backend import Kernel
from xf_runtime._backends.native.library import NATIVE_PRECISIONS

SOURCES = ROOT / "runtime" / "kernel"
BUILD = runpy.run_path(str(SOURCES / "build.py"))
ARM_ROOT = "/usr/aarch64-linux-gnu"  # from Debian's libc6-arm64-cross
# Rows in a vector and tokens in a group. Each is built from portable code, for any processor.
SHAPES = {"avx512": (16, 4), "avx2": (8, 3), "plain": (4, 2)}


def needs(program):
    if not shutil.which(program):
        pytest.skip(f"needs {program}")


@pytest.fixture(scope="module", params=SHAPES)
def sanitised(request):
    """The program is kept in pytest's cache, until its sources or its compiler change."""
    needs("g++")
    lanes, group = SHAPES[request.param]
    names = [f"-Dxf_{name}=xf_plain" for each in BUILD["VARIANTS"].values() for name in each]
    command = [
        *("g++", *BUILD["FLAGS"], "-Wno-psabi", "-Wno-unknown-pragmas", "-O0", "-fno-inline"),
        *("-fsanitize=address,undefined", "-fno-sanitize-recover=all", *sorted(set(names))),
        *("-DXF_VARIANT=xf_plain", f"-DXF_LANES={lanes}", f"-DXF_GROUP={group}", f"-I{SOURCES}"),
        *(DRIVER, SOURCES / "kernel.cpp", SOURCES / "variant.cpp"),
    ]
    inputs = subprocess.check_output([*command, "-E"]) + subprocess.check_output(
        ["g++", "--version"]
    )
    folder = request.config.cache.mkdir(f"sanitised-{request.param}")
    program = folder / hashlib.sha256(inputs + repr(command).encode()).hexdigest()
    if not program.exists():
        for stale in folder.iterdir():
            stale.unlink()
        subprocess.run([*command, "-o", folder / "draft"], check=True)
        (folder / "draft").rename(program)
    return [program, "plain"]


@pytest.fixture(scope="module")
def arm(tmp_path_factory):
    needs("qemu-aarch64")
    needs(f"{ARM_ROOT}/lib/ld-linux-aarch64.so.1")
    program = tmp_path_factory.mktemp("arm") / "driver"
    BUILD["compile_kernel"](program, "aarch64-linux-gnu.2.17", [str(DRIVER), f"-I{SOURCES}"])
    return lambda cpu, variant: ["qemu-aarch64", "-L", ARM_ROOT, "-cpu", cpu, program, variant]


def check_random_networks(command, precision, seeds=SEEDS):
    """Whole, by row and by column, and the first row alone, which takes another path."""
    calls = []
    for seed in seeds:
        packed, rows = network(seed).packed(precision), network(seed).rows
        calls += [Call(packed, rows, by_column=seed % 2), Call(packed, rows[:1])]
    found = programs.run(command, calls)
    for seed, whole, alone in zip(seeds, found[::2], found[1::2], strict=True):
        network(seed).check(whole, precision)
        np.testing.assert_array_equal(alone, whole[:1])


@pytest.mark.parametrize("precision", NATIVE_PRECISIONS)
def test_random_networks_under_the_sanitisers(sanitised, precision):
    check_random_networks(sanitised, precision, SEEDS if precision == "fp32" else SEEDS[:10])


def check_walks(command):
    for seed, n_points in ((0, 600), *((seed, 40) for seed in SEEDS[1:12])):
        packed, (sources, walk, points) = network(seed).packed(), network(seed).walk(n_points)
        expected = Kernel(packed).run(points)
        (found,) = programs.run(command, [Call(packed, sources, walk=walk)])
        np.testing.assert_allclose(found, expected, rtol=0, atol=2e-5 * abs(expected).max())


def test_walks_under_the_sanitisers(sanitised):
    check_walks(sanitised)


def test_walks_on_arm(arm):
    check_walks(arm("cortex-a53", "neon"))


def test_a_wrong_walk_is_refused(sanitised):
    packed, (sources, walk, _) = network(7).packed(), network(7).walk(5)
    wrong = [{"n_sources": value} for value in (-1, 0, 20, 38, 2**62)]
    for name, cells in list(walk._asdict().items())[1:]:
        wrong += [{name: other} for other in (cells[:-1], cells + 1_000, -1 - cells)]
    calls = [
        Call(packed, sources, walk=walk, changes=c) for c in (*wrong, {"scratch_shortfall": 1})
    ]
    assert programs.run(sanitised, calls) == [BAD_ROWS] * len(wrong) + [BAD_SCRATCH]


def test_every_wrong_size_or_index_is_refused(sanitised):
    example = network(7)
    packed, rows = example.packed(), example.rows
    right = Call(packed, rows).arguments()
    assert right["n_numbers"] > 1
    assert right["n_categories"] > 1

    def changed(name, place, value):
        array = right[name].copy()
        array[place] = value
        return {name: array}

    wrong = [({name: value}, BAD_NETWORK) for name in packed.sizes for value in (-2, 2**40, 2**62)]
    wrong += [({name: right[name] + 64}, BAD_NETWORK) for name in packed.sizes]
    for name, array in packed.arrays.items():
        others = [array[:0], array[:-1]] if array.size else [np.zeros(1, array.dtype)]
        wrong += [({name: other}, BAD_NETWORK) for other in others]
    wrong += [(changed("order", 3, index), BAD_NETWORK) for index in (-1, len(right["order"]))]
    for place in (0, 1, -2, -1):
        wrong += [(changed("starts", place, i), BAD_NETWORK) for i in (-1, 2**31 - 1, -(2**31))]
    for name in ("numbers", "codes"):
        wrong.append(({name: right[name][:-1]}, BAD_ROWS))
        for step in (f"{name}_row_step", f"{name}_column_step"):
            wrong += [({step: value}, BAD_ROWS) for value in (-1, right[step] + 1, 2**62)]
    wrong += [({"n_rows": value}, BAD_ROWS) for value in (-1, len(rows) + 1, 2**62)]
    wrong += [({"outputs_size": right["outputs_size"] - 1}, BAD_ROWS)]
    wrong += [({"scratch_shortfall": 1}, BAD_SCRATCH)]
    found = programs.run(sanitised, [Call(packed, rows, changes=changes) for changes, _ in wrong])
    assert found == [status for _, status in wrong]


def test_no_value_can_lead_it_outside_its_arrays(sanitised):
    example, random = network(7), np.random.default_rng(0)
    right, calls = Call(example.packed(), example.rows).arguments(), []
    for name in ("knots", "weights", "numbers", "codes"):
        noise = np.frombuffer(random.bytes(right[name].nbytes), right[name].dtype)
        calls.append(Call(example.packed(), example.rows, changes={name: noise}))
    found = programs.run(sanitised, calls)
    assert [outputs.shape for outputs in found] == [example.expected.shape] * 4
    assert np.isfinite(found[2:]).all()


@pytest.mark.parametrize(
    ("cpu", "variant", "precision"),
    [("cortex-a53", "neon", "fp32"), ("max", "neon_bf16", "bf16")],
)
def test_random_networks_on_arm(arm, cpu, variant, precision):
    check_random_networks(arm(cpu, variant), precision, SEEDS[:11])


def test_an_arm_with_no_bf16_is_not_given_any(arm):
    call = Call(network(0).packed("bf16"), network(0).rows)
    for variant in ("neon_bf16", "neon"):
        assert programs.run(arm("cortex-a53", variant), [call]) == [BAD_VARIANT]


# Between them: one token, none leading, short and long attention, profiles, and several chunks.
TRAINING_SEEDS = [0, 1, 2, 3, 6, 10]


@pytest.mark.parametrize("seed", TRAINING_SEEDS)
def test_training_under_the_sanitisers(sanitised, seed):
    programs.check_training(sanitised, random_case(seed))


@pytest.mark.parametrize("seed", TRAINING_SEEDS)
def test_training_on_arm(arm, seed):
    programs.check_training(arm("cortex-a53", "neon"), random_case(seed))
