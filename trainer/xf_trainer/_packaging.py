"""A trained ensemble as a card, weights and a graph that has been checked against torch."""

import importlib.util
import time
from typing import Any

import numpy as np
import safetensors.numpy

from xf_export._checkpoint import Checkpoint
from xf_export._graph import export_graph
from xf_runtime._arrays import Encoded, Integers
from xf_runtime._bundle import Bundle
from xf_runtime._card import Architecture, Card, sha256
from xf_runtime._drift import Reference
from xf_runtime._graph_file import GraphFile
from xf_runtime._probes import Probes
from xf_runtime._runner import Runner
from xf_trainer._fitting.ensemble import Ensemble
from xf_trainer._probes import probe_rows


def package(
    ensemble: Ensemble, rows: Integers, facts: dict[str, Any], seed: int
) -> tuple[GraphFile, bytes]:
    """The graph, which carries the card, and the content of the weights' file."""
    problem, recipe = ensemble.problem, ensemble.members[0].network.recipe
    tensors = {
        "number_knots": problem.scaling.knots,
        "number_values": problem.scaling.values,
        "temperature": np.array([ensemble.temperature]),
        "target_mean": np.array([problem.target_mean + problem.target.origin]),
    }
    for i, member in enumerate(ensemble.members):
        for name, tensor in member.network.stored().items():
            tensors[f"members.{i}.{name}"] = tensor.detach().cpu().contiguous().numpy()
    weights = safetensors.numpy.save(tensors)

    probes = probe_rows(problem.dataset.schema, problem.scaling, seed)
    card = Card(
        schema=problem.dataset.schema,
        architecture=Architecture(
            d_model=recipe.d_model,
            n_heads=recipe.n_heads,
            n_layers=recipe.n_layers,
            head="paper" if recipe.head == "paper" else "pooled",
            lookup=recipe.lookup > 0,
            masked=recipe.mask,
            n_members=len(ensemble.members),
        ),
        order=problem.order,
        mutual_information=tuple(problem.information.tolist()),
        reference=Reference.fit(_taken(problem.dataset.rows, rows), ensemble.sample_outputs()),
        probes=Probes(probes, ensemble.outputs(probes)),
        training=facts,
        weights_sha256=sha256(weights),
    )
    return export_graph(Checkpoint.fold(card, tensors), "fp32"), weights


def _taken(table: Encoded, rows: Integers) -> Encoded:
    """`table[rows]`, with no copy if the sorted `rows` are its first."""
    return table[: len(rows)] if rows[-1] == len(rows) - 1 else table[rows]


def describe_speed(graph: GraphFile, rows: Encoded) -> str:
    if importlib.util.find_spec("onnxruntime") is None:
        return "speed not measured: onnxruntime is not installed"
    runner = Runner(Bundle(graph, {}, {}), "cpu", n_threads=1, device_index=0)
    start = time.perf_counter()
    runner.run(rows)
    return f"{len(rows) / (time.perf_counter() - start):,.0f} rows/s on one core"
