"""The int8 graph: calibrated on real rows, and judged by its loss on them."""

import logging
from dataclasses import replace

import numpy as np

from xf_export._architectures import Checkpoint
from xf_export._onnx.graph import activations_graph, build_graph, to_file
from xf_runtime._backends import CpuBackend, Runner, cpu_session
from xf_runtime._base import (
    Doubles,
    Encoded,
    InputError,
    ModelError,
    Place,
    format_table,
    thread_count,
)
from xf_runtime._format import Bundle, GraphFile, Probes
from xf_runtime._monitoring import Evaluation
from xf_runtime._tasks import Metrics, as_error, is_labelled

logger = logging.getLogger(__name__)

_MOST_GROWTH = 0.01
_FEWEST_ROWS = 100
_CALIBRATION_ROWS = 512


def export_int8(
    checkpoint: Checkpoint, fp32_graph: GraphFile, rows: Encoded, y_true: Doubles, data: Place
) -> GraphFile:
    card = checkpoint.card
    has_target = is_labelled(y_true)
    rows, y_true = rows[has_target], y_true[has_target]
    if len(y_true) < _FEWEST_ROWS:
        raise InputError(
            f"{data} has {len(y_true)} rows with a target; judging int8 takes {_FEWEST_ROWS}."
        )
    if not (card.architecture.n_layers or card.architecture.n_blocks):
        raise InputError("int8 is for layers and blocks, and this model has neither. Keep to fp32.")
    model = build_graph(checkpoint, "int8", _ranges(checkpoint, rows[:_CALIBRATION_ROWS]))
    # The graph must carry its own answers to the probes, so it is first run without checking them.
    draft = CpuBackend(Bundle(to_file(model, card, "int8")), n_threads=1, device_index=0)
    probes = Probes(card.probes.rows, draft.run(card.probes.rows))
    graph = to_file(model, replace(card, probes=probes), "int8")

    metrics = {g.precision: _evaluate(g, rows, y_true) for g in (fp32_graph, graph)}
    name = card.task.loss_metric
    before, after = (as_error(name, values[name] or 0.0) for values in metrics.values())
    growth = (after - before) / max(abs(before), 1e-30)
    table = format_table(
        [(precision, card.task.describe_metrics(values)) for precision, values in metrics.items()]
    )
    message = "On %s rows of %s, %s worsens by %+.2f%%:\n%s"
    logger.info(message, f"{len(rows):,}", data, name, 100 * growth, table)
    if not growth <= _MOST_GROWTH:
        raise ModelError(
            f"Nothing was written: in int8, {name} on {data} worsens by {growth:.1%}, "
            f"and the limit is {_MOST_GROWTH:.0%}. Keep this model in fp32; xf-train --distill is "
            "another way to speed."
        )
    return graph


def _ranges(checkpoint: Checkpoint, rows: Encoded) -> list[tuple[float, float]]:
    """Return the lowest and the highest value of each quantised tensor on these rows."""
    session = cpu_session(activations_graph(checkpoint))
    ends = np.array(
        [
            [(x.min(), x.max()) for x in session.run(None, rows[start : start + 16].inputs())]
            for start in range(0, len(rows), 16)
        ]
    )
    lowest, highest = ends[:, :, 0].min(axis=0), ends[:, :, 1].max(axis=0)
    return list(zip(lowest.tolist(), highest.tolist(), strict=True))


def _evaluate(graph: GraphFile, rows: Encoded, y_true: Doubles) -> Metrics:
    evaluation = Evaluation(graph.card.task)
    evaluation.add(y_true, Runner(Bundle(graph), "cpu", thread_count(None), 0).run(rows))
    return graph.card.task.main_metrics(evaluation.metrics())
