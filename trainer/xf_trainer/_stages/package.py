"""A trained ensemble as a card, weights and a graph that has been checked against torch."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from xf_export._architectures import fold, kernel_tensors
from xf_export._onnx import build_graph, export_graph, run_in_chunks, to_file
from xf_runtime._backends import Kernel, choose_runner, pack_network, why_no_kernel
from xf_runtime._base import BackendError, Encoded, Floats, Integers, ModelError, write_bytes
from xf_runtime._format import (
    CARD_FILE,
    WEIGHTS_FILE,
    Bundle,
    Card,
    GraphFile,
    Probes,
    Provenance,
    Reference,
    sha256,
)
from xf_runtime._monitoring import fit_reference
from xf_runtime._scoring import make_background
from xf_trainer._dataset import Dataset
from xf_trainer._features import usual_unseen_shares
from xf_trainer._fitting import Ensemble
from xf_trainer._model import ExcelFormer
from xf_trainer._report import Predict
from xf_trainer._stages.probes import probe_rows

_EARLY_SHARE = 0.8  # of the rows


def package_model(
    ensemble: Ensemble, rows: Integers, facts: dict[str, Any], seed: int
) -> tuple[GraphFile, bytes]:
    """Return the graph, which carries the card, and the content of the weights file."""
    card, weights = make_card(ensemble, rows, facts, seed, Provenance())
    return make_graph(card, weights), weights


def make_card(
    ensemble: Ensemble, rows: Integers, facts: dict[str, Any], seed: int, provenance: Provenance
) -> tuple[Card, bytes]:
    """Return the card and the content of the weights file. The ensemble must be on the CPU."""
    problem, recipe = ensemble.final_problem, ensemble.members[0].network.recipe
    schema = problem.dataset.schema
    net = recipe.architecture(len(problem.order), len(ensemble.members))
    training_rows = _take(problem.dataset.rows, rows)

    def predict(rows: Encoded) -> Floats:
        return np.asarray(ensemble.outputs(rows) * schema.multipliers(rows))

    background = make_background(schema, net, training_rows, predict)
    outputs = ensemble.sample_outputs()
    reference = _reference(problem.dataset, rows, training_rows, outputs)
    if memory := problem.memory:
        background = memory.background(background)
        unseen = memory.unseen_shares()
        reference = memory.reference(reference, training_rows, outputs)
    else:
        unseen = usual_unseen_shares(problem.dataset, ensemble.members[0].split)
    weights = _weights(ensemble, [member.network for member in ensemble.members], background)

    probes = probe_rows(schema, problem.scaling, seed)
    card = Card(
        schema=schema,
        architecture=net,
        order=problem.order,
        mutual_information=tuple(problem.information.tolist()),
        reference=replace(reference, unseen_shares=unseen.round(6).tolist()),
        probes=Probes(probes, predict(probes)),
        training=facts,
        weights_sha256=sha256(weights),
        provenance=provenance,
    )
    return card, weights


def _reference(dataset: Dataset, rows: Integers, encoded: Encoded, outputs: Floats) -> Reference:
    """Return the histograms that drift is measured against. `encoded` is the dataset's `rows`."""
    schema = dataset.schema
    reference = fit_reference(encoded, outputs, len(schema.task.parts))
    if dataset.times is None or not schema.projected:
        return reference
    # A text's or a vector's estimates come from earlier rows alone, so only the latest rows' are
    # spread as those of new rows will be.
    times = dataset.times[rows]
    is_late = times >= np.quantile(times, _EARLY_SHARE, method="lower")
    latest = fit_reference(encoded[is_late], outputs, len(schema.task.parts))
    edges, counts = list(reference.number_edges), list(reference.number_counts)
    for i in schema.projected:
        edges[i], counts[i] = latest.number_edges[i], latest.number_counts[i]
    return replace(reference, number_edges=edges, number_counts=counts)


def make_graph(card: Card, weights: bytes) -> GraphFile:
    return export_graph(fold(card, weights), "fp32")


@contextmanager
def rescuing(card: Card, weights: bytes, rescue: Path | None) -> Iterator[None]:
    """If the block fails, keep the card and the weights in `rescue`, or in a temporary folder."""
    try:
        yield
    except Exception as error:
        rescue = rescue or Path(tempfile.mkdtemp(prefix="xf-train-"))
        write_bytes(rescue / WEIGHTS_FILE, weights)
        write_bytes(rescue / CARD_FILE, card.to_text().encode())
        raise ModelError(
            f"Training ended, but its graph could not be made. {error} The trained model is kept: "
            f"xf-export {rescue} tries again."
        ) from error


def _weights(
    ensemble: Ensemble, networks: list[ExcelFormer], background: Encoded | None = None
) -> bytes:
    problem = ensemble.problem
    tensors = {
        "number_knots": problem.scaling.knots,
        "number_values": problem.scaling.values,
        "temperature": ensemble.temperature.double().numpy(),
        "target_mean": [part.centre for part in problem.loss.parts] + problem.loss.task.origins,
    }
    if background is not None:
        tensors |= {f"background.{k}": np.ascontiguousarray(v) for k, v in vars(background).items()}
    for i, network in enumerate(networks):
        stored = network.stored(problem.scaling.values)
        stored["head.output.bias"] = (
            stored["head.output.bias"].cpu() + ensemble.bias * ensemble.temperature
        )
        for name, tensor in stored.items():
            tensors[f"members.{i}.{name}"] = tensor.detach().cpu().contiguous().numpy()
    return safetensors.numpy.save(tensors)


def first_member(ensemble: Ensemble, card: Card) -> Predict:
    """Return a model of the ensemble's first network alone."""
    network = ensemble.members[0].network
    card = replace(card, schema=ensemble.final_problem.dataset.schema, architecture=network.shape)
    return predictor_for(card, _weights(ensemble, [network]))


def predictor_for(card: Card, weights: bytes) -> Predict:
    """Return a function that runs the model in the native kernel if it can, or else as a graph."""
    checkpoint = fold(card, weights)
    net = card.architecture
    if not net.suits_kernels or why_no_kernel():
        return run_in_chunks(to_file(build_graph(checkpoint, "fp32"), card, "fp32"))
    packed = pack_network(card.schema, net, card.order, kernel_tensors(checkpoint), "fp32")
    return Kernel(packed).run


def _take(table: Encoded, rows: Integers) -> Encoded:
    """Return `table[rows]`, with no copy if the sorted `rows` are the table's first rows."""
    return table[: len(rows)] if rows[-1] == len(rows) - 1 else table[rows]


def describe_speed(graph: GraphFile, rows: Encoded) -> str:
    try:
        runner, _ = choose_runner(Bundle(graph), "auto", 1, 0, gpu=False)
    except BackendError:
        return "speed not measured: onnxruntime is not installed"
    start = time.perf_counter()
    runner.run(rows)
    return f"{len(rows) / (time.perf_counter() - start):,.0f} rows/s on one core"
