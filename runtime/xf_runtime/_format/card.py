"""The model card: all that is known of a model but its weights.

It is the content of `model.json`, and every exported graph carries a copy.
"""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from xf_runtime._base import ModelError, quoted, read_bytes
from xf_runtime._format.architecture import ARCHITECTURE_VERSION, Architecture
from xf_runtime._format.crosses import Cross
from xf_runtime._format.derived import OPERATIONS, Derived
from xf_runtime._format.outputs import OUTPUTS, Outputs
from xf_runtime._format.probes import Probes
from xf_runtime._format.provenance import Provenance, Sketch
from xf_runtime._format.schema import Column, Schema, Target, years_of

CARD_FILE = "model.json"
WEIGHTS_FILE = "weights.safetensors"
FORMAT_VERSION = 5
N_RAMPS = 16
"""Of each monotone column, in each member."""
_FIELDS_ADDED = {
    2: {
        *("grouped", "accounting", "as_fraction", "years", "zoned"),
        *("missing", "periods_as_text", "crosses"),
    },
    3: {"direction", "projection", "loss", "loss_parameter", "quantiles", "threshold"},
    4: {"derived"},
    5: {"time_zone", "spellings", "keeps_rare_levels", "positive", "is_never_negative"},
}

T = TypeVar("T")


@dataclass(frozen=True)
class Reference:
    """How the training rows, and the model's predictions for them, were distributed."""

    number_edges: Sequence[list[float]]
    """For each number: the smallest value, the nine deciles and the largest value."""
    number_counts: Sequence[list[int]]
    code_counts: Sequence[list[int]]
    prediction_edges: Sequence[float]
    prediction_counts: Sequence[int]
    unseen_shares: Sequence[float] = ()
    """For each feature, the share of held-out rows in which it was unseen."""


@dataclass(frozen=True)
class Card:
    schema: Schema
    architecture: Architecture
    order: tuple[int, ...]
    """Indices into `schema.features`, by falling mutual information."""
    mutual_information: tuple[float, ...]
    reference: Reference
    probes: Probes
    training: dict[str, Any]
    """Settings, row counts and metrics. For people: scoring reads none of it."""
    weights_sha256: str
    provenance: Provenance = field(default_factory=Provenance)
    format_version: int = FORMAT_VERSION
    architecture_version: int = ARCHITECTURE_VERSION

    @property
    def outputs(self) -> Outputs:
        return self.schema.target.outputs

    @cached_property
    def usual_unseen_shares(self) -> Sequence[float]:
        """For each feature. Formats before 5 lack them, and have the most that they could be."""
        if self.reference.unseen_shares:
            return self.reference.unseen_shares
        shares = [float(feature.column.kind == "text") for feature in self.schema.features]
        for place, made in self.schema.generated.items():
            if isinstance(made, Cross):
                shares[place] = min(len(made.keys) / max(self.provenance.n_rows, 1), 1)
        return shares

    @property
    def bytes_per_row(self) -> int:
        """The fp32 activations that one row keeps alive at once, which size every chunk."""
        return 4 * self.architecture.activations(len(self.order))

    def to_json(self) -> dict[str, Any]:
        """In the format that it was read in, so that its checksum and its graphs stay the same."""
        later = {
            name for n, new in _FIELDS_ADDED.items() if n > self.format_version for name in new
        }
        schema = asdict(self.schema, dict_factory=lambda f: {k: v for k, v in f if k not in later})
        fields: dict[str, Any] = {
            "format_version": self.format_version,
            "architecture_version": self.architecture_version,
            "schema": schema,
            "architecture": self.architecture.to_json(self.architecture_version),
            "order": self.order,
            "mutual_information": self.mutual_information,
            "reference": asdict(self.reference),
            "probes": self.probes.to_json(),
            "training": self.training,
            "weights_sha256": self.weights_sha256,
        }
        if self.format_version >= 5:
            fields["provenance"] = asdict(self.provenance)
        else:
            del schema["target"]["decimal_comma"], fields["reference"]["unseen_shares"]
            schema["target"].pop("grouped", None)  # which format 1 has lost already
        return fields | {"sha256": digest(fields)}

    def to_text(self) -> str:
        """A line for each field: short enough to page through, without a line for each number."""
        lines = (
            f" {json.dumps(key)}: {json.dumps(value)}" for key, value in self.to_json().items()
        )
        return "{\n" + ",\n".join(lines) + "\n}\n"

    @classmethod
    def parse(cls, content: bytes, where: object) -> "Card":
        try:
            fields = json.loads(content)
            for key, known in (
                ("format_version", FORMAT_VERSION),
                ("architecture_version", ARCHITECTURE_VERSION),
            ):
                if fields[key] > known:
                    raise too_new(where, f"{key.replace('_', ' ')} {fields[key]}")
            if fields.pop("sha256") != digest(fields):
                raise damaged(where, "its checksum does not match")
            return _READERS[fields["format_version"]](fields, where)
        except (
            ValueError,
            LookupError,
            TypeError,
            AttributeError,
            OverflowError,
            RecursionError,
        ) as error:
            raise damaged(where, "it is not the JSON that training writes") from error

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


def _read(fields: dict[str, Any], where: object) -> Card:
    def build(kind: type[T], values: dict[str, Any], **parts: Any) -> T:
        if unknown := values.keys() - kind.__annotations__.keys():
            raise too_new(where, f"the field {quoted(min(unknown))}")
        return kind(
            **{k: tuple(v) if isinstance(v, list) else v for k, v in values.items()} | parts
        )

    schema = fields["schema"]
    network = Architecture.fields_of(
        fields["architecture"], fields["architecture_version"], len(fields["order"])
    )
    if (target := build(Target, schema["target"])).objective not in OUTPUTS:
        raise too_new(where, f"the task {quoted(target.objective)}")
    columns = tuple(build(Column, column) for column in schema["columns"])
    crosses = tuple(build(Cross, cross) for cross in schema.get("crosses", ()))
    derived = tuple(build(Derived, number) for number in schema.get("derived", ()))
    if unknown := {number.operation for number in derived} - OPERATIONS.keys():
        raise too_new(where, f"the operation {quoted(min(unknown))}")
    provenance = Provenance.of_facts(fields["training"])
    if stored := fields.get("provenance"):
        sketch = stored["sketch"] and build(Sketch, stored["sketch"])
        provenance = build(Provenance, stored, sketch=sketch)
    return build(
        Card,
        fields,
        provenance=provenance,
        schema=build(
            Schema, schema, columns=columns, target=target, crosses=crosses, derived=derived
        ),
        architecture=build(Architecture, network),
        reference=build(Reference, fields["reference"]),
        probes=Probes.from_json(fields["probes"]),
    )


def _read_format_1(fields: dict[str, Any], where: object) -> Card:
    """It has fewer fields. A date's years can be had from the range that drift is measured in."""
    card = _read(fields, where)

    def migrated(column: Column) -> Column:
        if not column.parts:
            return column
        edges = card.reference.number_edges[card.schema.spans[column.name].start]
        return replace(column, years=years_of(np.add(edges, column.origin)))

    columns = tuple(map(migrated, card.schema.columns))
    return replace(card, schema=replace(card.schema, columns=columns, periods_as_text=False))


_READERS = {1: _read_format_1, 2: _read, 3: _read, 4: _read, 5: _read}


def too_new(where: object, what: str) -> ModelError:
    return ModelError(f"{where} is newer than this release: it has {what}. Upgrade excelformer.")


def damaged(where: object, why: str, remedy: str = "Restore it from a good copy.") -> ModelError:
    return ModelError(f"{where} is damaged: {why}. {remedy}")


def read_model_file(path: Path) -> bytes:
    try:
        return read_bytes(path)
    except OSError as error:
        raise ModelError(f"{path} cannot be read: {error.strerror}.") from error


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def digest(fields: dict[str, Any]) -> str:
    """A checksum of the values alone, so that reformatting the file does not break it."""
    return sha256(json.dumps(fields, sort_keys=True, allow_nan=False).encode())
