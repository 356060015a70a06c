import json

import pytest

from tests.support import refusal
from xf_runtime import ModelError
from xf_runtime._encoding.encoder import Encoder
from xf_runtime._format import card as cards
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


def test_so_is_a_kind_of_column(model):
    rewrite(model, lambda card: card["schema"]["columns"][0].update(kind="novel"))
    with pytest.raises(ModelError, match=r"newer than this release.*novel"):
        Encoder(Card.read(model).schema)


def test_a_later_release_writes_a_card_back_as_it_was_read(model, monkeypatch):
    monkeypatch.setattr(cards, "FORMAT_VERSION", 7)
    monkeypatch.setattr(cards, "ARCHITECTURE_VERSION", 7)
    assert Card.read(model).to_text() == (model / "model.json").read_text()
