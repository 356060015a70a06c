import os

import pytest

from tests.recipes import churn, customers, recipe  # noqa: F401
from tests.stores import emulators
from xf_runtime._base.limits import Timeouts


@pytest.fixture(scope="session")
def started():
    """From a scheme to its emulator, which starts when it is first asked for."""
    with emulators.Emulators() as found:
        yield found.get


@pytest.fixture(params=["s3", "gs", "abfs"])
def store(request, started, monkeypatch):
    """An empty bucket named lake, reached through a proxy that records and can fail."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "AZURE_", "GOOGLE_", "STORAGE_")):
            monkeypatch.delenv(name)
    with started(request.param).lake() as found:
        for name, value in found.environment.items():
            monkeypatch.setenv(name, value)
        yield found


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    monkeypatch.setattr(Timeouts, "store", 0.2)
    monkeypatch.setattr(Timeouts, "lock", 0.2)
