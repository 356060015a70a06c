"""The installed kernel, in every variant and precision that this processor can run."""

import platform
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

from tests.kernel.networks import SEEDS, TOLERANCES, network
from xf_runtime._backends.native import library
from xf_runtime._backends.native.backend import Kernel
from xf_runtime._base.arrays import UNSEEN_CODE, Encoded

WAYS = [(v.name, precision) for v in library.variants() for precision in v.precisions]


@pytest.fixture(params=WAYS, ids="-".join)
def precision(request, monkeypatch):
    monkeypatch.setenv("XF_NATIVE_ISA", request.param[0])
    assert library.choose_variant(request.param[1]).name == request.param[0]
    return request.param[1]


def test_random_networks_match_the_reference(precision):
    for example in map(network, SEEDS):
        example.check(Kernel(example.packed(precision)).run(example.rows), precision)


def test_a_row_gets_the_same_bits_in_any_place_and_any_company(precision):
    random = np.random.default_rng(0)
    for example in map(network, SEEDS):
        run, rows = Kernel(example.packed(precision)).run, example.rows
        expected = run(rows)
        for n_rows in (0, 1, 2, 3, 7, 9, 17, 65):
            picked = random.integers(len(rows), size=n_rows)
            np.testing.assert_array_equal(run(rows[picked]), expected[picked])
        by_column = Encoded(np.asfortranarray(rows.numbers), np.asfortranarray(rows.codes))
        np.testing.assert_array_equal(run(by_column[3::2]), expected[3::2])
        np.testing.assert_array_equal(run(by_column[1:]), expected[1:])


def test_a_walk_scores_its_points_as_rows(precision):
    for example in map(network, SEEDS):
        kernel, (sources, walk, points) = Kernel(example.packed(precision)), example.walk(600)
        expected = kernel.run(points)
        kernel.walk(sources, walk, found := np.empty_like(expected))
        tolerance = 4 * TOLERANCES[precision] * abs(expected).max()
        np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance)


def test_a_code_out_of_range_is_unseen(precision):
    run, rows = Kernel(network(7).packed(precision)).run, network(7).rows
    unseen, *others = (
        run(Encoded(rows.numbers, np.full_like(rows.codes, code)))
        for code in (UNSEEN_CODE, -1, 10**6)
    )
    np.testing.assert_array_equal(others, [unseen, unseen])


def test_other_threads_run_while_it_scores():
    example = network(23)
    kernel, rows = Kernel(example.packed()), example.rows[np.zeros(3_000, int)]
    worker, moments = threading.Thread(target=kernel.run, args=[rows]), [time.monotonic()]
    worker.start()
    while worker.is_alive():
        moments.append(time.monotonic())
    # With the GIL held, nearly all the time would pass between two of the moments.
    assert np.diff([*moments, time.monotonic()]).max() < 0.8 * (time.monotonic() - moments[0])


@pytest.mark.skipif(platform.machine() != "x86_64", reason="reads an x86's flags")
def test_it_takes_the_instructions_that_linux_reports():
    flags, expected = set(Path("/proc/cpuinfo").read_text().split()), ["plain"]
    for name, needed in (
        ("avx2", {"avx2", "fma"}),
        ("avx512", {"avx512f", "avx512dq", "avx512bw", "avx512vl"}),
        ("avx512_bf16", {"avx512_bf16", "avx512_vnni"}),
    ):
        if needed <= flags:
            expected.insert(0, name)
    assert [variant.name for variant in library.variants()] == expected


@pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs qemu on an x86"
)
def test_a_processor_with_no_avx_loads_it_and_is_given_plain_code():
    script = (
        "import ctypes, sys; print(*map(ctypes.CDLL(sys.argv[1]).xf_variant_precisions, range(4)))"
    )
    command = ["qemu-x86_64", "-cpu", "Nehalem", sys.executable, "-Sc", script, library.PATH]
    assert (
        subprocess.run(command, check=True, capture_output=True).stdout.split()
        == b"0 0 0 1".split()
    )
