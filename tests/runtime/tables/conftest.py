import pyarrow.parquet as pq
import pytest

from tests import support
from tests.support import refusal, succeed
from xf_runtime import Predictor


@pytest.fixture
def score(models, tmp_path):
    def run(*arguments):
        succeed("xf-score", models("binary"), *arguments, "--out", tmp_path / "scores.parquet")
        return pq.read_table(tmp_path / "scores.parquet")

    return run


@pytest.fixture
def refused(models, tmp_path):
    def run(*arguments):
        message = refusal(
            "xf-score", models("binary"), *arguments, "--out", tmp_path / "scores.csv"
        )
        assert not list(tmp_path.glob("*scores.csv*"))
        return message

    return run


@pytest.fixture(scope="module")
def expected(models):
    return Predictor.load(models("binary")).score(support.orders(n_rows=40, seed=1), keep=["id"])
