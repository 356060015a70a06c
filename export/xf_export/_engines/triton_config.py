"""Triton Inference Server's `config.pbtxt`, for each kind of model that is exported to it."""

import re
from collections.abc import Sequence
from typing import Any

from xf_runtime._format import Bundle
from xf_runtime._schema import Schema
from xf_runtime._scoring import TEXT_OPTIONS, ExplainOptions, result_fields

Message = dict[str, Any]

_TYPES = {"bool": "BOOL", "int64": "INT64", "float": "FP32", "double": "FP64", "string": "STRING"}
_MOST_ROWS = 4_096


class _EnumValue(str):
    """An enumeration's value, which takes no quotes."""


def as_text(message: Message, indent: str = "") -> str:
    """Return a message in protobuf's text format. A list is a repeated field."""
    lines = []
    for key, given in message.items():
        for value in given if isinstance(given, list) else [given]:
            if isinstance(value, dict):
                lines.append(f"{indent}{key} {{\n{as_text(value, indent + '  ')}{indent}}}\n")
            elif type(value) is str:
                escaped = re.sub(
                    r'[\x00-\x1f"\\\x7f]', lambda found: f"\\{ord(found[0]):03o}", value
                )
                lines.append(f'{indent}{key}: "{escaped}"\n')
            else:
                text = str(value).lower() if isinstance(value, bool) else value
                lines.append(f"{indent}{key}: {text}\n")
    return "".join(lines)


def _tensor(name: str, data_type: str, width: int = 1) -> Message:
    return {"name": name, "data_type": _EnumValue(f"TYPE_{data_type}"), "dims": width}


def interface(schema: Schema) -> Message:
    """Return a model's input and output tensors. A number with a unit is text, as in a file."""
    encoders = schema.column_encoders.values()
    return {
        "input": [
            _tensor(e.name, "FP32", e.column.length)
            if e.column.length
            else _tensor(e.name, "FP64" if e.is_plain_number else "STRING")
            for e in encoders
        ],
        "output": [
            _tensor(field.name, _TYPES[str(field.type)])
            for field in result_fields(schema, ExplainOptions())
        ],
    }


def _in_python(tensors: Message, most_rows: int) -> Message:
    cpu = {"count": 1, "kind": _EnumValue("KIND_CPU")}
    return {
        "backend": "python",
        "max_batch_size": most_rows,
        **tensors,
        "dynamic_batching": {},
        "instance_group": cpu,
    }


def scoring_config(bundle: Bundle) -> Message:
    """Return the configuration of a whole model in the Python backend.

    Every input is optional to Triton, so that the runtime's error names a missing column.
    """
    tensors = interface(bundle.graph.card.schema)
    tensors["input"] = [tensor | {"optional": True} for tensor in tensors["input"]]
    parameters = [{"key": name, "value": {"string_value": ""}} for name in TEXT_OPTIONS]
    return _in_python(tensors, _MOST_ROWS) | {"parameters": parameters}


def ensemble_configs(bundle: Bundle, steps: Sequence[str]) -> tuple[Message, list[Message]]:
    """Return the configuration of an ensemble, and those of its three steps.

    `steps` has the names of the encoder, the network and the decoder.
    """
    card = bundle.graph.card
    engine = bundle.engines.get("tensorrt")
    outer = interface(card.schema)
    most_rows = min(engine.record.max_batch, _MOST_ROWS) if engine else _MOST_ROWS
    encoded = [
        _tensor(name, "FP32" if name == "numbers" else "INT32", array.shape[1])
        for name, array in card.probes.rows.inputs().items()
    ]
    linked = [_tensor(card.task.output_name, "FP32", card.task.width)]
    network = {"backend": "tensorrt" if engine else "onnxruntime", "max_batch_size": most_rows}
    configs = [
        _in_python({"input": outer["input"], "output": encoded}, most_rows),
        network | {"input": encoded, "output": linked, "dynamic_batching": {}},
        _in_python({"input": linked, "output": outer["output"]}, most_rows),
    ]

    def tensor_map(config: Message, side: str) -> list[Message]:
        # Inner tensors' names end in a space. A column's name is trimmed, so none can clash.
        suffix = "" if config[side] is outer[side] else " "
        return [{"key": t["name"], "value": t["name"] + suffix} for t in config[side]]

    schedule = [
        {
            "model_name": name,
            "model_version": 1,
            "input_map": tensor_map(config, "input"),
            "output_map": tensor_map(config, "output"),
        }
        for name, config in zip(steps, configs, strict=True)
    ]
    ensemble = {"platform": "ensemble", "max_batch_size": most_rows, **outer}
    return ensemble | {"ensemble_scheduling": {"step": schedule}}, configs
