import shutil
import time
from functools import cache
from itertools import count
from types import SimpleNamespace

import pyarrow.csv
import pytest

from tests import support

# These start first, so that the workers end together.
SLOWEST = {
    "test_fused.py",
    "test_programs.py",
    "test_command.py",
    "test_pairs.py",
    "test_package.py",
}


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.name not in SLOWEST)
    for item in items:
        if item.get_closest_marker("gpu") and not support.has_gpu():
            item.add_marker(pytest.mark.skip(reason="needs an NVIDIA GPU"))
        if item.get_closest_marker("no_gpu") and support.has_gpu():
            item.add_marker(pytest.mark.skip(reason="tests what happens with no GPU"))


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """From a task or a job to a small trained model's folder, which tests must not change."""

    @cache
    def model(task):
        trained = support.trained_for(task, members=2, n_layers=2)
        return support.save(trained, tmp_path_factory.mktemp(task))

    return model


@pytest.fixture
def copy_of(models, tmp_path):
    """The same, but the test's own."""
    return lambda task: shutil.copytree(models(task), tmp_path / task)


@pytest.fixture
def model(copy_of):
    return copy_of("binary")


@pytest.fixture
def steady_clock(monkeypatch):
    """Let a training step take about 2 ms of a time limit, however busy the machine is."""
    clock = SimpleNamespace(monotonic=count(time.monotonic(), 0.001).__next__)
    for module in ("_settings.deadline", "_fitting.loop"):
        monkeypatch.setattr(f"xf_trainer.{module}.time", clock)


@pytest.fixture
def orders_csv(tmp_path):
    path = tmp_path / "orders.csv"
    pyarrow.csv.write_csv(support.orders(), path)
    return path


@pytest.fixture
def quick_config(tmp_path):
    path = tmp_path / "quick.toml"
    path.write_text('preset = "fast"\nepochs = 4\nthreads = 1\ndevice = "cpu"\n')
    return path
