"""The model card: all that is known of a model but its weights.

It is the content of `model.json`, and every exported graph carries a copy.
"""

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, TypeVar, cast

from xf_runtime._base import ModelError, damaged, quoted, read_bytes, too_new
from xf_runtime._cells import Column
from xf_runtime._features import GENERATED, KINDS
from xf_runtime._format.architecture import Architecture
from xf_runtime._format.migrations import ARCHITECTURE_VERSION, FORMAT_VERSION, migrated
from xf_runtime._format.probes import Probes
from xf_runtime._format.provenance import NetworkSettings, Provenance, Sketch
from xf_runtime._schema import Schema
from xf_runtime._tasks import TASKS, Task

CARD_FILE = "model.json"
WEIGHTS_FILE = "weights.safetensors"
_VERSIONS = {"format_version": FORMAT_VERSION, "architecture_version": ARCHITECTURE_VERSION}
_FLAGS = ("lookup", "hidden_layer")  # `Architecture` names these with the prefix has_
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError)

T = TypeVar("T")


@dataclass(frozen=True)
class Reference:
    """The distributions of the training rows, and of the model's predictions for them."""

    number_edges: Sequence[list[float]]
    """For each number: the smallest value, the nine deciles and the largest value."""
    number_counts: Sequence[list[int]]
    code_counts: Sequence[list[int]]
    prediction_edges: Sequence[float]
    prediction_counts: Sequence[int]
    """The edges and the counts of each target's predictions, end to end."""
    unseen_shares: Sequence[float] = ()
    """For each feature, the share of held-out rows in which the feature's value was unseen."""


@dataclass(frozen=True)
class Card:
    schema: Schema
    architecture: Architecture
    order: tuple[int, ...]
    """Indices into `schema.features`, by descending mutual information."""
    mutual_information: tuple[float, ...]
    reference: Reference
    probes: Probes
    training: dict[str, Any]
    """Settings, row counts and metrics. For people: scoring reads none of it."""
    weights_sha256: str
    provenance: Provenance = field(default_factory=Provenance)
    stored: dict[str, Any] | None = field(default=None, init=False, repr=False, compare=False)
    """The JSON that the card was read from. A changed copy has none."""

    @property
    def task(self) -> Task:
        return self.schema.task

    @property
    def bytes_per_row(self) -> int:
        """The fp32 activations that one row keeps alive at once, which size every chunk."""
        return 4 * self.architecture.activations(len(self.order))

    def to_json(self) -> dict[str, Any]:
        """Return the card as it was read, to keep its checksum, or else in the newest format."""
        if self.stored is not None:
            return self.stored
        fields = {
            **_VERSIONS,
            "schema": _schema_to_json(self.schema),
            "architecture": self.architecture.to_json(),
            "order": self.order,
            "mutual_information": self.mutual_information,
            "reference": asdict(self.reference),
            "probes": self.probes.to_json(),
            "training": self.training,
            "weights_sha256": self.weights_sha256,
            "provenance": asdict(self.provenance),
        }
        return fields | {"sha256": digest(fields)}

    def to_text(self) -> str:
        """Return the JSON with one line for each field, which is short enough to page through."""
        lines = (
            f" {json.dumps(key)}: {json.dumps(value)}" for key, value in self.to_json().items()
        )
        return "{\n" + ",\n".join(lines) + "\n}\n"

    @classmethod
    def parse(cls, content: bytes, where: object) -> "Card":
        try:
            fields = dict(stored := json.loads(content))
            for key, newest in _VERSIONS.items():
                if fields[key] > newest:
                    raise too_new(where, f"{key.replace('_', ' ')} {fields[key]}")
            if fields.pop("sha256") != digest(fields):
                raise damaged(where, "its checksum does not match")
            card = _read(migrated(fields), where)
        except _MALFORMED as error:
            raise damaged(where, "it is not the JSON that training writes") from error
        object.__setattr__(card, "stored", stored)
        return card

    @classmethod
    def read(cls, folder: Path) -> "Card":
        if not folder.exists():
            raise ModelError(f"{folder}: no such model.")
        if not (folder / CARD_FILE).is_file():
            raise ModelError(f"{folder} is not a model folder: it has no {CARD_FILE}.")
        return cls.parse(read_model_file(folder / CARD_FILE), folder / CARD_FILE)

    def read_weights(self, folder: Path) -> bytes:
        content = read_model_file(folder / WEIGHTS_FILE)
        if sha256(content) != self.weights_sha256:
            raise damaged(folder / WEIGHTS_FILE, f"its checksum is not the one in {CARD_FILE}")
        return content


def _task_to_json(task: Task) -> dict[str, Any]:
    values = asdict(task)
    if "targets" in values:
        values["targets"] = list(map(_task_to_json, task.parts))
    return {"name": values.pop("target"), "task": task.family, "kind": task.kind} | values


def _schema_to_json(schema: Schema) -> dict[str, Any]:
    return {
        "columns": list(map(asdict, schema.columns)),
        "target": _task_to_json(schema.task),
        "table_columns": schema.table_columns,
        "periods_as_text": schema.periods_as_text,
        **{
            key: [asdict(feature) for feature in schema.generated if type(feature) is kind]
            for key, kind in GENERATED.items()
        },
    }


def _read(card: dict[str, Any], where: object) -> Card:
    """Build a card from JSON in the newest format. An unknown name is reported as too new."""

    def require_known(what: str, names: Iterable[str], known: Iterable[str]) -> None:
        if unknown := set(names).difference(known):
            raise too_new(where, f"the {what} {quoted(min(unknown))}")

    def build(kind: type[T], values: dict[str, Any], **parts: Any) -> T:
        require_known("field", values, (entry.name for entry in fields(cast(Any, kind))))
        return kind(
            **{k: tuple(v) if isinstance(v, list) else v for k, v in values.items()} | parts
        )

    def build_task(values: dict[str, Any]) -> Task:
        kind = values.pop("kind")
        require_known("task", [kind], TASKS)
        require_known("task", [values.pop("task")], [TASKS[kind].family])
        if "targets" in values:
            values["targets"] = list(map(build_task, values["targets"]))
        return build(TASKS[kind], values, target=values.pop("name"))

    schema, provenance = card["schema"], card["provenance"]
    schema["task"] = build_task(schema.pop("target"))
    require_known("kind of column", (column["kind"] for column in schema["columns"]), KINDS)
    schema["columns"] = [build(Column, column) for column in schema["columns"]]
    schema["generated"] = [
        build(kind, feature) for key, kind in GENERATED.items() for feature in schema.pop(key, ())
    ]
    for key, part in (("sketch", Sketch), ("network", NetworkSettings)):
        provenance[key] = provenance.get(key) and build(part, provenance[key])
    net = {f"has_{k}" if k in _FLAGS else k: v for k, v in card["architecture"].items()}
    return build(
        Card,
        card,
        schema=build(Schema, schema),
        architecture=build(Architecture, net),
        reference=build(Reference, card["reference"]),
        probes=Probes.from_json(card["probes"]),
        provenance=build(Provenance, provenance),
    )


def read_model_file(path: Path) -> bytes:
    try:
        return read_bytes(path)
    except OSError as error:
        raise ModelError(f"{path} cannot be read: {error.strerror}.") from error


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def digest(fields: dict[str, Any]) -> str:
    """Return a checksum of the values alone, so that reformatting the file does not break it."""
    return sha256(json.dumps(fields, sort_keys=True, allow_nan=False).encode())
