"""Training under torchrun, with gloo on the loopback address."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

from tests import support
from tests.trainer.large import LIMITS, OPTIONS, error_of, machine, run, sales
from xf_trainer._cluster import Cluster
from xf_trainer._fitting.sharing import Order
from xf_trainer._settings import Recipe


@given(st.integers(1, 20), st.integers(1, 70), st.integers(1, 10**5))
def test_each_member_has_its_own_processes_and_each_process_has_rows(n_members, size, n_rows):
    splits, problem = [(range(n_rows), ())] * n_members, SimpleNamespace(spill=None)
    order = Order(problem, [Recipe(batch_size=128)], splits, "", 0, 0, {})
    whole = [i for rank in range(size) for i in order.whole(Cluster(rank, size))]
    teams = order.teams(Cluster(0, size))
    assert sorted([*whole, *teams]) == list(range(n_members))
    ranks = [rank for team in teams.values() for rank in team]
    assert len(set(ranks)) == len(ranks)
    assert all(len(team) == 1 or 0 < len(team) <= n_rows / 128 for team in teams.values())


def test_two_machines_share_three_members_and_resume_after_one_dies(tmp_path, monkeypatch):
    folders = [machine(tmp_path / name, sales(), members=3, epochs=4) for name in "ab"]
    statuses, messages = run(folders, 1, DIE_AT="1 network-3 40")
    assert all(statuses)
    assert "Another process of this run has failed" in messages[0]
    assert not (folders[0] / "model").exists()
    statuses, messages = run(folders, 1, "--resume", DIE_AT="1 network-2 1")
    assert statuses == [0, 0], messages
    assert [sorted(p.name for p in f.glob("model*")) for f in folders] == [["model"], []]

    monkeypatch.chdir(folders[1])
    monkeypatch.setattr("xf_trainer._training.render", lambda *_: "")
    support.succeed("xf-train", *OPTIONS.split())
    shared, alone = (safetensors.numpy.load_file(f / "model/weights.safetensors") for f in folders)
    for member, is_same in enumerate((True, True, False)):
        name = f"members.{member}.head.pools"
        assert np.array_equal(shared[name], alone[name]) == is_same
    assert error_of(folders[0] / "model") < 1.15 * error_of(folders[1] / "model")


def test_uneven_shares_of_a_large_table_and_a_process_with_no_rows(tmp_path):
    folder = machine(tmp_path / "a", sales(), epochs=12, batch_size=64)
    limits = LIMITS | {
        "xf_trainer._dataset.spill.BLOCK_BYTES": 2**18
    }  # two blocks, for three processes
    (status,), (message,) = run([folder], 3, LIMITS=json.dumps(limits))
    assert status == 0, message
    facts = json.loads((folder / "model" / "model.json").read_text())["training"]
    assert facts["steps"][0] == pytest.approx(12 * facts["rows"] / 64 / 2, rel=0.02)
    assert error_of(folder / "model") < 0.35


def test_machines_with_different_rows_are_refused(tmp_path):
    folders = [machine(tmp_path / str(seed), sales(seed=seed), epochs=50) for seed in (0, 1)]
    statuses, messages = run(folders, 1, LIMITS=json.dumps(LIMITS))
    assert all(statuses)
    assert "read other rows than rank 0" in messages[1]


def test_processes_share_an_update(tmp_path):
    earlier = support.save(support.train(sales(4_000, seed=2), epochs=8), tmp_path / "earlier")
    folder = machine(tmp_path / "a", sales(4_000), epochs=2)
    (status,), (message,) = run([folder], 2, "--from", earlier)
    assert status == 0, message
    assert error_of(folder / "model") < error_of(earlier)
