"""Reading a saved model's folder for an estimator, and the parameters that it was fitted with."""

import re
from os import PathLike
from typing import Any

from xf_runtime._base import InputError, read_bytes
from xf_runtime._format import CARD_FILE, WEIGHTS_FILE, Card, GraphFile, graph_name, model_path
from xf_runtime._tasks import Task
from xf_trainer._settings import KEPT_BY_UPDATES
from xf_trainer._sklearn.frames import Frame
from xf_trainer._workspace import REPORT_FILE


def read_folder(folder: str | PathLike[str]) -> tuple[GraphFile, dict[str, bytes]]:
    """Return a model's graph, and the content of each file that training wrote."""
    path = model_path(folder)
    if path.is_file():
        raise InputError(
            f"{folder} is a file, and an estimator needs the model's whole folder. Name that, or "
            "score the file with xf_runtime.Predictor.load."
        )
    graph, card = GraphFile.read(path, "fp32"), Card.read(path)
    files = {CARD_FILE: read_bytes(path / CARD_FILE), WEIGHTS_FILE: card.read_weights(path)}
    if (path / REPORT_FILE).exists():
        files[REPORT_FILE] = read_bytes(path / REPORT_FILE)
    return graph, files | {graph_name("fp32"): graph.content}


def frame_of(card: Card) -> Frame:
    """Return the columns that a model was fitted on. Those named x0, x1 and so on had no names."""
    schema = card.schema
    names = list(card.training.get("inputs") or schema.table_columns or schema.names)
    if all(re.fullmatch(r"x\d+", name) for name in names):
        return Frame(names, None, is_labelled=True)
    return Frame(names, names)


def parameters_of(card: Card) -> dict[str, Any]:
    """Return the parameters that state the model's problem, so that a new fit solves the same."""
    columns, task, provenance = card.schema.columns, card.task, card.provenance
    sign = 1 if task.measured_class else -1
    lists = {
        "increasing": [c.name for c in columns if c.direction == sign],
        "decreasing": [c.name for c in columns if c.direction == -sign],
        "trend": [c.name for c in columns if c.slope is not None and c.kind != "offset"],
        "text": [c.name for c in columns if c.kind == "text"],
        "categorical": [c.name for c in columns if c.keeps_rare_levels],
        "missing": [f"{c.name}={value}" for c in columns for value in c.missing],
        "quantiles": list(task.quantiles),
        **{name: card.training.get(name) for name in ("drop", "numeric", "teacher_column")},
    }
    found: dict[str, Any] = {name: values for name, values in lists.items() if values}
    found |= {c.kind: c.name for c in columns if c.kind in ("offset", "exposure")}
    found |= {n: getattr(provenance, n) for n in (*KEPT_BY_UPDATES, "split_time", "split_group")}
    if provenance.thresholds:
        found["threshold"] = _by_target(task, list(provenance.thresholds))
    if card.training.get("on_bad_value") == "missing":
        found["on_bad_value"] = "missing"
    return found | {
        "preset": provenance.preset,
        "random_state": card.training.get("seed", 0),
        "rank_within": task.query or None,
        "loss": None if task.quantiles else _by_target(task, [p.loss or None for p in task.parts]),
        "positive": _by_target(task, [part.measured_label for part in task.parts])
        if task.positive is not None
        else None,
    }


def _by_target(task: Task, values: list[Any]) -> Any:
    if len(values) == 1:
        return values[0]
    pairs = zip(task.parts, values, strict=True)
    return {part.target: value for part, value in pairs if value is not None} or None
