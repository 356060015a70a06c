"""A table that stands for a large one once the limits are lowered, and runs of torchrun."""

import os
import socket
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from sklearn.metrics import root_mean_squared_error

from tests import support
from xf_runtime import Predictor

N_ROWS, N_SAMPLED = 12_000, 1_500
LIMITS = {
    "xf_trainer._reading.survey.MOST_CELLS": 1,
    "xf_trainer._reading.survey._FEWEST_SAMPLED": N_SAMPLED,
    "xf_trainer._reading.gathering._ROWS_JOINED": 1,
    "xf_trainer._dataset.spill.BLOCK_BYTES": 2**16,
}
SCRIPT = "-m", "tests.trainer.torchrun_script"
OPTIONS = "sales.parquet --target y --preset fast --config settings.toml --threads 1 --out model"


def sales(n_rows=N_ROWS, seed=0):
    """Each of 400 shops has an effect, which takes more rows to learn than the sample has."""
    random = np.random.default_rng(seed)
    x, noise = random.normal(size=(2, n_rows))
    shop = random.integers(0, 400, n_rows)
    y = np.sin(2 * x) + np.random.default_rng(9).normal(size=400)[shop] + noise / 5
    day = np.sort(random.integers(0, 100, n_rows))
    return pa.table({"x": x, "shop": [f"s{i}" for i in shop], "day": day, "y": y})


def machine(folder, table, **settings):
    folder.mkdir()
    pq.write_table(table, folder / "sales.parquet")
    (folder / "settings.toml").write_text("".join(f"{k} = {v}\n" for k, v in settings.items()))
    return folder


def run(folders, n_processes, *options, device="cpu", **variables):
    """Start torchrun in each folder, and return each one's status and messages."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    meeting = "--master-addr", "127.0.0.1", "--master-port", port, "--nnodes", len(folders)
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"} | variables
    environment["PYTHONPATH"] = str(support.ROOT)
    nodes = []
    for i, folder in enumerate(folders):
        ranks = "--node-rank", i, "--nproc-per-node", n_processes
        words = "-m", "torch.distributed.run", *meeting, *ranks, *SCRIPT, *OPTIONS.split(), *options
        command = [sys.executable, *map(str, words), "--device", device]
        nodes.append(
            subprocess.Popen(
                command, cwd=folder, env=environment, stderr=subprocess.PIPE, text=True
            )
        )
    messages = [node.communicate(timeout=240)[1] for node in nodes]
    return [node.returncode for node in nodes], messages


def error_of(model):
    new = sales(2_000, seed=1)
    return root_mean_squared_error(new["y"], Predictor.load(model).predict(new))
