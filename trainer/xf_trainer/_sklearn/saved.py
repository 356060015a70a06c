"""Reading a saved model's folder for an estimator."""

import re
from os import PathLike

from xf_runtime._base import InputError, read_bytes
from xf_runtime._format import CARD_FILE, WEIGHTS_FILE, Card, GraphFile, graph_name, model_path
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
