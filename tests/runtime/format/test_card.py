import json
from dataclasses import replace

import pytest

from tests.support import refusal
from xf_runtime._format.card import Card, digest


def rewrite(model, change):
    """As a later release might write the card: changed, but with a checksum that holds."""
    fields = json.loads((model / "model.json").read_text())
    del fields["sha256"]
    change(fields)
    (model / "model.json").write_text(json.dumps(fields | {"sha256": digest(fields)}))


@pytest.mark.parametrize(
    "change",
    [
        lambda card: card.update(novel=1),
        lambda card: card["schema"].update(novel=1),
        lambda card: card["schema"]["columns"][1].update(novel=1),
        lambda card: card["schema"]["target"].update(novel=1),
        lambda card: card["schema"]["target"].update(task="novel"),
        lambda card: card["schema"]["target"].update(kind="novel"),
        lambda card: card["schema"]["columns"][0].update(kind="novel"),
        lambda card: card["schema"].update(derived=[{"columns": [], "operation": "novel"}]),
        lambda card: card["provenance"]["network"].update(novel=1),
        lambda card: card["architecture"].update(novel=1),
        lambda card: card["reference"].update(novel=1),
    ],
)
def test_what_this_release_does_not_know_is_called_newer(model, change):
    rewrite(model, change)
    for command in ("xf-inspect", "xf-export"):
        message = refusal(command, model)
        assert "is newer than this release" in message
        assert '"novel"' in message


def test_a_card_is_written_back_as_it_was_read(model):
    text, card = (model / "model.json").read_text(), Card.read(model)
    assert card.to_text() == replace(card).to_text() == text
