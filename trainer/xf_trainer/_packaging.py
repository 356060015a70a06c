"""A trained ensemble as a card, weights and a graph that has been checked against torch."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from xf_export._checkpoint import Checkpoint
from xf_export._graph import export_graph
from xf_export._native import kernel_tensors
from xf_runtime._arrays import Encoded, Floats, Integers
from xf_runtime._backends.native import Kernel, pack, why_no_kernel
from xf_runtime._bundle import Bundle
from xf_runtime._card import Card, sha256
from xf_runtime._drift import Reference
from xf_runtime._errors import BackendError
from xf_runtime._graph_file import GraphFile
from xf_runtime._probes import Probes
from xf_runtime._runner import choose_runner
from xf_trainer._fitting.ensemble import Ensemble
from xf_trainer._model.network import ExcelFormer
from xf_trainer._probes import probe_rows


def package(
    ensemble: Ensemble, rows: Integers, facts: dict[str, Any], seed: int
) -> tuple[GraphFile, bytes]:
    """The graph, which carries the card, and the content of the weights' file."""
    problem, recipe = ensemble.problem, ensemble.members[0].network.recipe
    tensors = _tensors(ensemble, [member.network for member in ensemble.members])
    weights = safetensors.numpy.save(tensors)

    probes = probe_rows(problem.dataset.schema, problem.scaling, seed)
    card = Card(
        schema=problem.dataset.schema,
        architecture=recipe.architecture(len(ensemble.members)),
        order=problem.order,
        mutual_information=tuple(problem.information.tolist()),
        reference=Reference.fit(_taken(problem.dataset.rows, rows), ensemble.sample_outputs()),
        probes=Probes(probes, ensemble.outputs(probes)),
        training=facts,
        weights_sha256=sha256(weights),
    )
    return export_graph(Checkpoint.fold(card, tensors), "fp32"), weights


def _tensors(ensemble: Ensemble, networks: list[ExcelFormer]) -> dict[str, NDArray[Any]]:
    problem = ensemble.problem
    tensors = {
        "number_knots": problem.scaling.knots,
        "number_values": problem.scaling.values,
        "temperature": np.array([ensemble.temperature]),
        "target_mean": np.array([problem.target_mean + problem.target.origin]),
    }
    for i, network in enumerate(networks):
        for name, tensor in network.stored().items():
            tensors[f"members.{i}.{name}"] = tensor.detach().cpu().contiguous().numpy()
    return tensors


def outputs_of(network: ExcelFormer, ensemble: Ensemble, card: Card) -> Callable[[Encoded], Floats]:
    """One network alone: in the native kernel if that takes it, or else in torch."""
    problem, net = ensemble.problem, network.recipe.architecture(n_members=1)
    if not net.suits_kernels or why_no_kernel():
        return lambda rows: problem.outputs(
            network.predict(problem.inputs(network, rows)) / ensemble.temperature
        )
    checkpoint = Checkpoint.fold(replace(card, architecture=net), _tensors(ensemble, [network]))
    return Kernel(pack(card.schema, net, card.order, kernel_tensors(checkpoint), "fp32")).run


def _taken(table: Encoded, rows: Integers) -> Encoded:
    """`table[rows]`, with no copy if the sorted `rows` are its first."""
    return table[: len(rows)] if rows[-1] == len(rows) - 1 else table[rows]


def describe_speed(graph: GraphFile, rows: Encoded) -> str:
    try:
        runner, _ = choose_runner(Bundle(graph, {}, {}), "auto", 1, 0, gpu=False)
    except BackendError:
        return "speed not measured: onnxruntime is not installed"
    start = time.perf_counter()
    runner.run(rows)
    return f"{len(rows) / (time.perf_counter() - start):,.0f} rows/s on one core"
