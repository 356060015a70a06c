"""Replacing a model in an object store, which cannot swap two folders at once.

The new files first go to `.incoming/`, the card last. From then until they have all been copied
into place, readers take the model from there. So one whole model is there at every moment.
"""

from collections.abc import Collection
from os import PathLike
from pathlib import Path

from xf_runtime._base import StorePath, files_under, path_of, read_bytes, write_bytes
from xf_runtime._format.card import CARD_FILE

INCOMING_FOLDER = ".incoming"


def model_path(given: str | PathLike[str]) -> Path:
    """Return where a model's files are to be read from."""
    path = path_of(given)
    may_be_folder = isinstance(path, StorePath) and path.suffix != ".onnx"
    incoming = path / INCOMING_FOLDER
    return incoming if may_be_folder and (incoming / CARD_FILE).is_file() else path


def upload_model(folder: Path, files: dict[str, bytes], replaced: Collection[str]) -> None:
    """Put a model's files in a store.

    Args:
        replaced: the names of an earlier model's files and folders. Any others stay.
    """
    incoming = folder / INCOMING_FOLDER
    if (incoming / CARD_FILE).is_file():  # an upload was cut short, and its model is the one in use
        pending = {p.relative_to(incoming).as_posix(): read_bytes(p) for p in files_under(incoming)}
        _move_in(folder, pending, replaced)
    if (folder / CARD_FILE).is_file():
        _write(incoming, files)
    _move_in(folder, files, replaced)


def _write(folder: Path, files: dict[str, bytes]) -> None:
    for name in sorted(files, key=lambda name: (name == CARD_FILE, name.endswith(".onnx"))):
        write_bytes(folder / name, files[name])


def _move_in(folder: Path, files: dict[str, bytes], replaced: Collection[str]) -> None:
    present = {path.relative_to(folder): path for path in files_under(folder)}
    for name, path in present.items():
        if name.parts[0] in replaced and name.as_posix() not in files:
            path.unlink()
    _write(folder, files)
    for name in sorted(present, key=lambda name: name.name != CARD_FILE):
        if name.parts[0] == INCOMING_FOLDER:
            present[name].unlink()
