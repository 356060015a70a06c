"""The int8 graph: calibrated on real rows, and judged by its loss on them."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from xf_export._architectures import Checkpoint
from xf_export._onnx.graph import activations_graph, build_graph, to_file
from xf_runtime._backends import CpuBackend, Runner
from xf_runtime._base import Doubles, Encoded, InputError, ModelError, format_table, thread_count
from xf_runtime._encoding import Encoder
from xf_runtime._format import Bundle, GraphFile, Probes, Schema
from xf_runtime._monitoring import Evaluation, Measures, Metrics, describe_metrics, main_metrics
from xf_runtime._tables import ReadOptions, Request, find_files, read_files

logger = logging.getLogger(__name__)

_MOST_GROWTH = 0.01
_FEWEST_ROWS = 100
_MOST_ROWS = 20_000
_CALIBRATION_ROWS = 512


def export_int8(
    checkpoint: Checkpoint, exact: GraphFile, data: Path, reading: ReadOptions, on_bad_value: str
) -> GraphFile:
    card = checkpoint.card
    rows, truth = _sample(card.schema, data, reading, on_bad_value)
    model = build_graph(checkpoint, "int8", _ranges(checkpoint, rows[:_CALIBRATION_ROWS]))
    # The graph must carry its own answers to the probes, so it is first run without checking them.
    draft = CpuBackend(Bundle(to_file(model, card, "int8")), n_threads=1, device_index=0)
    probes = Probes(card.probes.rows, draft.run(card.probes.rows))
    graph = to_file(model, replace(card, probes=probes), "int8")

    metrics = {g.precision: _evaluate(g, rows, truth) for g in (exact, graph)}
    name = Measures.of(card.schema.target).loss
    before, after = (values[name] or 0.0 for values in metrics.values())
    growth = after / max(before, 1e-30) - 1
    table = format_table(
        [(precision, describe_metrics(values)) for precision, values in metrics.items()]
    )
    logger.info(
        "On %s rows of %s, %s changes by %+.2f%%:\n%s",
        f"{len(rows):,}",
        data,
        name,
        100 * growth,
        table,
    )
    if not growth <= _MOST_GROWTH:
        raise ModelError(
            f"Nothing was written: in int8, {name} on {data} grows by {growth:.1%}, "
            f"and the limit is {_MOST_GROWTH:.0%}. Keep this model in fp32; xf-train --distill is "
            "another way to speed."
        )
    return graph


def _sample(
    schema: Schema, data: Path, reading: ReadOptions, on_bad_value: str
) -> tuple[Encoded, Doubles]:
    """Rows with a target, drawn evenly from the whole file: it may be sorted."""
    encoder, random = Encoder(schema, on_bad_value), np.random.default_rng(0)
    kept: Sequence[np.ndarray] = []
    for batch in read_files(
        find_files([data]), Request([*schema.names, schema.target.name]), reading
    ):
        rows, truth = encoder.encode(batch)[0], encoder.encode_target(batch) - schema.target.origin
        new = [
            part[~np.isnan(truth)]
            for part in (random.random(len(truth)), rows.numbers, rows.codes, truth)
        ]
        joined = [np.concatenate(pair) for pair in zip(kept, new, strict=True)] if kept else new
        lowest_draws = np.argsort(joined[0])[:_MOST_ROWS]
        kept = [part[lowest_draws] for part in joined]
    _, numbers, codes, truth = kept
    if len(truth) < _FEWEST_ROWS:
        raise InputError(
            f"{data} has {len(truth)} rows with a target; judging int8 takes {_FEWEST_ROWS}."
        )
    return Encoded(numbers, codes), truth


def _ranges(checkpoint: Checkpoint, rows: Encoded) -> list[tuple[float, float]]:
    """The lowest and highest value of each quantised tensor."""
    import onnxruntime

    session = onnxruntime.InferenceSession(
        activations_graph(checkpoint), providers=["CPUExecutionProvider"]
    )
    ends = np.array(
        [
            [(x.min(), x.max()) for x in session.run(None, rows[start : start + 16].inputs())]
            for start in range(0, len(rows), 16)
        ]
    )
    return list(
        zip(ends[:, :, 0].min(axis=0).tolist(), ends[:, :, 1].max(axis=0).tolist(), strict=True)
    )


def _evaluate(graph: GraphFile, rows: Encoded, truth: Doubles) -> Metrics:
    evaluation = Evaluation(graph.card.schema.target)
    evaluation.add(truth, Runner(Bundle(graph), "cpu", thread_count(None), 0).run(rows))
    return main_metrics(evaluation.metrics(), graph.card.schema.target)
