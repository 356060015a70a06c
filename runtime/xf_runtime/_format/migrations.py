"""Migration of a stored card to the newest format. No other code knows of earlier formats.

Each function changes a card's JSON in place, from one format to the next. A field that a format
only added is left to its default.
"""

import copy
from dataclasses import fields
from typing import Any

import numpy as np

from xf_runtime._base import MAX_FEATURES
from xf_runtime._cells import years_of
from xf_runtime._format.provenance import NetworkSettings, Provenance

FORMAT_VERSION, ARCHITECTURE_VERSION = 7, 2

Fields = dict[str, Any]


def migrated(stored: Fields) -> Fields:
    """Return a copy of a card's JSON in the newest format and architecture."""
    card = copy.deepcopy(stored)
    if card.pop("architecture_version") == 1:
        _from_architecture_1(card)
    version = card.pop("format_version")
    for last_version, migrate in ((1, _from_format_1), (4, _from_format_4), (5, _from_format_5)):
        if version <= last_version:
            migrate(card)
    return card


def _from_architecture_1(card: Fields) -> None:
    """Fill in architecture 1: every token leads, and the head is two pools and a hidden layer."""
    head = {"n_pools": 2, "hidden_layer": True, "n_blocks": 0, "d_block": 0}
    card["architecture"] |= head | {"n_leading": len(card["order"])}


def _from_format_1(card: Fields) -> None:
    """Recover each date column's years from the range in which its drift is measured."""
    card["schema"]["periods_as_text"] = False
    index = 0
    for column in (column for column in card["schema"]["columns"] if not column["levels"]):
        if column["parts"]:
            edges = card["reference"]["number_edges"][index]
            column["years"] = years_of(np.add(edges, column["origin"]))
        index += len(column["parts"]) or 1


def _from_format_4(card: Fields) -> None:
    """Build the provenance from `training`, and set each unseen share to its upper bound."""
    training, schema = card["training"], card["schema"]
    known = {f.name: training[f.name] for f in fields(Provenance) if f.name in training}
    n_rows = training.get("rows", 0)
    card["provenance"] = known | {"n_rows": n_rows, "is_weighted": training.get("weighted", False)}
    card["reference"]["unseen_shares"] = [
        *(
            float(column["kind"] == "text")
            for column in schema["columns"]
            for _ in (() if column["levels"] else column["parts"] or [None])
        ),
        *(0.0 for _ in schema.get("derived", ())),
        *(0.0 for column in schema["columns"] if column["levels"]),
        *(min(len(cross["keys"]) / max(n_rows, 1), 1) for cross in schema.get("crosses", ())),
    ]


def _from_format_5(card: Fields) -> None:
    """Derive the task's kind from its loss, and the network's settings from `training`."""
    target, training = card["schema"]["target"], card["training"]
    kinds = dict.fromkeys(("poisson", "gamma", "tweedie"), "rate") | {"pinball": "quantiles"}
    kind = kinds.get(target.get("loss", ""), "value")
    target["kind"] = kind if target["task"] == "regression" else target["task"]
    if target.get("decimal_comma") is None:  # the target was read like the other numbers
        target["decimal_comma"] = any(c["decimal_comma"] for c in card["schema"]["columns"])
    recipe = {"n_leading": MAX_FEATURES, "n_blocks": 0} | training["recipe"]
    network = {entry.name: recipe[entry.name] for entry in fields(NetworkSettings)}
    card["provenance"] |= {"preset": training["preset"], "network": network}
