"""Stores that throttle, fail or drop connections, and runs that are killed, at each step."""

import itertools
import os
import signal
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests import support
from tests.stores.proxies import CUT, DROP
from tests.support import invoke, succeed
from xf_runtime import ExcelFormerError, Predictor
from xf_runtime._format.card import Card
from xf_runtime._format.uploads import model_path
from xf_trainer._workspace import open_workspace


def is_write(request):
    return request.startswith(("PUT", "POST", "DELETE"))


def from_step(n, fault, counted=lambda request: True):
    """A fault that begins at the nth counted request, and lasts."""
    steps = itertools.count()
    return lambda request: fault if counted(request) and next(steps) >= n else None


def wide_rows(path, n_megabytes):
    """Few rows, whose kept column makes a large output."""
    notes = [np.random.default_rng(i).bytes(500).hex() for i in range(1_000)]
    piece = pa.table({"price": [12.5] * 1_000, "city": ["Lima"] * 1_000, "note": notes})
    with pq.ParquetWriter(path, piece.schema) as writer:
        for _ in range(n_megabytes):
            writer.write_table(piece)
    return path


@pytest.mark.parametrize("fault", [429, 503, DROP, CUT], ids=["429", "503", "drop", "cut"])
def test_passing_trouble_is_waited_out(store, churn, customers, fault):
    store.put_table("rows/a.parquet", customers)
    if fault == 429 and store.root.startswith("s3"):
        fault = 500  # S3 throttles with 503
    failed = set()

    def once(request):
        is_data = request.startswith("GET") and "a.parquet" in request
        is_data &= "/storage/v1" not in request or "alt=media" in request
        kind = "read" if is_data else "write" if is_write(request) and fault != CUT else None
        if kind and kind not in failed:
            failed.add(kind)
            return fault
        return None

    store.proxy.fault = once
    succeed("xf-score", churn, f"{store.root}/rows", "--out", f"{store.root}/out.parquet")
    assert "read" in failed
    assert store.table("out.parquet").equals(Predictor.load(churn).score(customers))


def test_trouble_that_lasts_is_one_line_and_leaves_the_last_output(
    store, churn, customers, impatient
):
    store.put_table("rows/a.parquet", customers)
    store.put("out.parquet", b"yesterday")
    for n in range(99):
        store.proxy.fault = from_step(n, [503, DROP][n % 2])
        ended = invoke(
            "xf-score", churn, f"{store.root}/rows", "--out", f"{store.root}/out.parquet"
        )
        if ended.exit_code == 0:
            break
        assert (ended.exit_code, ended.stderr.count("\n")) == (1, 1), ended.stderr
        assert store.get("out.parquet") == b"yesterday"
    assert n > 10
    assert len(store.table("out.parquet")) == 600


@pytest.mark.parametrize("stop", ["failure", "kill", "interrupt"])
def test_an_upload_in_parts_is_whole_or_absent(store, churn, tmp_path, stop):
    store.put("out.csv", b"yesterday")
    rows, out = wide_rows(tmp_path / "rows.parquet", 23), f"{store.root}/out.csv"
    command = support.command_line("xf-score", churn, rows, "--keep", "note", "--out", out)
    (spool := tmp_path / "spool").mkdir()
    for n in range(99):
        steps, running = itertools.count(), []

        def fault(request, n=n, steps=steps, running=running):
            if not is_write(request) or next(steps) != n:
                return None
            if stop != "failure":
                running[0].send_signal(signal.SIGKILL if stop == "kill" else signal.SIGTERM)
            return {"failure": 403, "kill": DROP, "interrupt": None}[stop]

        store.proxy.fault = fault
        running.append(subprocess.Popen(command, env=os.environ | {"TMPDIR": str(spool)}))
        status, found = running[0].wait(), store.get("out.csv")
        assert not list(spool.iterdir())
        if found != b"yesterday":
            break
        assert status
    assert n >= 2 or stop == "interrupt"  # after which a short upload may still end
    assert found.count(b"\n") == 23_001


WRITING = """
import re, sys, pathlib, pyarrow as pa
from xf_runtime._base import path_of
from xf_runtime._tables import open_output

megabyte = pa.table({"note": ["x" * 1_000] * 1_000})
with open_output(path_of(sys.argv[1])) as write:
    for _ in range(int(sys.argv[2])):
        write(megabyte)
print(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
"""


def test_memory_is_flat(store):
    """Of writing alone, since scoring has a higher peak, which would hide an upload's."""
    command = [sys.executable, "-c", WRITING, f"{store.root}/out.csv"]
    small, large = (
        int(subprocess.check_output([*command, size])) / 2**10 for size in ("20", "200")
    )
    assert len(store.get("out.csv")) > 200e6
    assert large - small < 90  # MB. Holding the output would take 180.


def test_one_whole_model_is_there_at_each_step_of_a_replacement(store, models):
    old, new = ({p.name: p.read_bytes() for p in models(t).iterdir()} for t in support.TASKS[:2])
    folder, tasks = model_path(f"{store.root}/model"), []

    def publish(files):
        with open_workspace(folder, overwrite=True) as workspace:
            workspace.publish(files)

    for n in range(99):
        store.proxy.fault = lambda request: None
        publish(old)  # which also tidies up after the last failure
        store.put("model/notes.txt", b"mine")
        assert store.keys() == [f"model/{name}" for name in sorted([*old, "notes.txt"])]
        store.proxy.fault = from_step(n, 403, is_write)
        try:
            publish(new)
            break
        except ExcelFormerError:
            card = Card.read(path := model_path(folder))
            card.read_weights(path)
            assert Predictor.load(folder).task == card.task.family
            tasks.append(card.task.family)
    assert tasks == sorted(tasks)
    assert set(tasks) == {"binary", "multiclass"}
    assert Predictor.load(folder).task == "multiclass"
