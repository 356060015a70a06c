"""What `xf-inspect` does."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from xf_runtime._base import damaged, read_bytes
from xf_runtime._format import (
    CARD_FILE,
    ENGINE_BACKENDS,
    PRECISIONS,
    RAW_GRAPH_FILE,
    WEIGHTS_FILE,
    Card,
    EngineFile,
    GraphFile,
    graph_name,
    model_path,
    record_path,
    seal,
)
from xf_runtime._tasks import Task


def inspect_model(model: Path) -> tuple[Task, dict[str, Any]]:
    """Return a model's task, and facts for JSON. Every file is read, so damage raises an error."""
    model = model_path(model)
    precisions = [p for p in PRECISIONS if (model / graph_name(p)).exists()]
    graphs = [GraphFile.read(model, precision) for precision in precisions]
    if (model / CARD_FILE).exists():
        card = Card.read(model)
        if (model / WEIGHTS_FILE).exists():
            card.read_weights(model)
    else:
        graphs = graphs or [GraphFile.read(model)]
        card = graphs[0].card
    raw = model / RAW_GRAPH_FILE
    if raw.exists() and seal(read_bytes(raw)) != read_bytes(raw):
        raise damaged(raw, "its checksum does not match", "Run xf-export --raw-inputs again.")
    built = [name for name in ENGINE_BACKENDS if record_path(model, name).exists()]

    schema = card.schema
    return card.task, {
        **{key: value for key, value in card.to_json().items() if key.endswith("_version")},
        **card.task.facts(),
        "columns": [
            {key: value for key, value in asdict(column).items() if key != "projection"}
            for column in schema.columns
        ],
        "features": [
            {
                "name": schema.features[i].name,
                "kind": schema.features[i].encoder.kind,
                "mutual_information": card.mutual_information[i],
            }
            for i in card.order
        ],
        "architecture": card.architecture.to_json(),
        "training": card.training,
        "graphs": [
            {"file": Path(graph.name).name, "precision": graph.precision, "sha256": graph.sha256}
            for graph in graphs
        ],
        "engines": [asdict(EngineFile.read(model, name).record) for name in built],
    }
