"""Adding a model to a repository of Triton Inference Server, which may be serving it meanwhile."""

import logging
import os
import re
import shutil
from functools import partial
from pathlib import Path

from xf_export._engines.triton_config import as_text, ensemble_configs, interface, scoring_config
from xf_runtime._base import (
    InputError,
    locked,
    read_bytes,
    registered_cleanup,
    unwritable,
    write_bytes,
)
from xf_runtime._format import (
    CARD_FILE,
    ENGINE_BACKENDS,
    PRECISIONS,
    Bundle,
    GraphFile,
    graph_name,
    sha256,
)

logger = logging.getLogger(__name__)

_CONFIG = "config.pbtxt"
_DRAFT = ".xf-export.partial"
_PARAMETER = re.compile(r'key:\s*"(\w+)"[\s,]*value[\s:]*\{\s*string_value:\s*"(\w*)"')


def add_to_repository(
    repository: Path, name: str, bundle: Bundle, graphs: dict[str, GraphFile], as_ensemble: bool
) -> None:
    """Add a model to a repository, as a new version or as an ensemble.

    `graphs` must include the graphs that the bundle's engines were built from.
    """
    try:
        repository.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise unwritable(repository, error) from error
    folder = repository / (re.sub(r"[^\w-]", "_", name, flags=re.ASCII) or "model")
    tensors = as_text(interface(bundle.graph.card.schema))
    mark = f"# xf-export {'ensemble' if as_ensemble else 'model'} {sha256(tensors.encode())[:16]}\n"
    with locked(repository):
        for draft in _draft_folders(repository):  # left by an export that was killed
            shutil.rmtree(draft, ignore_errors=True)
        if folder.exists() and not (
            (folder / _CONFIG).is_file() and mark.encode() in read_bytes(folder / _CONFIG)
        ):
            raise InputError(
                f"{folder} is another kind of model, or one with other columns, which its clients "
                "rely on. Remove it, or export from a folder of another name."
            )
        if as_ensemble:
            _add_ensemble(folder, mark, bundle)
        else:
            _add_version(folder, mark, bundle, graphs)


def _add_version(folder: Path, mark: str, bundle: Bundle, graphs: dict[str, GraphFile]) -> None:
    """Add the model as the next version. An existing configuration stays, as it may be tuned."""
    files = {
        graph_name(precision): graph.content for precision, graph in graphs.items()
    } | bundle.files()
    # The configuration is shared by all the versions, so each states its own precision.
    is_chosen = not bundle.engines and bundle.graph.precision != "fp32"
    files["model.py"] = _loader("Scoring", bundle.graph.precision if is_chosen else None)
    if folder.exists():
        _require_loadable(folder / _CONFIG, bundle, graphs)
    last = max((int(path.name) for path in folder.glob("[0-9]*") if path.name.isdigit()), default=0)
    paths = {folder / str(last) / name: content for name, content in files.items()}
    if all(path.exists() and read_bytes(path) == content for path, content in paths.items()):
        logger.info("%s is this model already.", folder / str(last))
    elif folder.exists():
        _publish(folder.parent, folder / str(last + 1), files)
    else:
        _publish_model(folder, mark + as_text(scoring_config(bundle)), files)


def _add_ensemble(folder: Path, mark: str, bundle: Bundle) -> None:
    """Add an ensemble whose steps are named by a hash, so that two models' steps never mix."""
    engine = bundle.engines.get("tensorrt")
    card = {CARD_FILE: bundle.graph.card.to_text().encode()}
    network = {"model.plan": engine.content} if engine else {"model.onnx": bundle.graph.content}
    steps = {
        "encoder": card | {"model.py": _loader("Encoding")},
        "network": network,
        "decoder": card | {"model.py": _loader("Decoding")},
    }
    digest = sha256(bundle.graph.content + b"".join(network.values()))[:8]
    names = [f"{folder.name}-{digest}-{step}" for step in steps]
    ensemble, configs = ensemble_configs(bundle, names)
    for name, config, files in zip(names, configs, steps.values(), strict=True):
        if not (folder.parent / name).exists():
            _publish_model(folder.parent / name, as_text(config), files)
    if folder.exists():
        write_bytes(folder / _CONFIG, (mark + as_text(ensemble)).encode())
    else:  # Triton wants a version's folder, even with nothing to put in it
        _publish_model(folder, mark + as_text(ensemble), {".keep": b""})


def _require_loadable(config: Path, bundle: Bundle, graphs: dict[str, GraphFile]) -> None:
    """Refuse a version that lacks the graph or the engine that the configuration asks for."""
    absent = {"precision": set(PRECISIONS) - graphs.keys()}
    absent["backend"] = set(ENGINE_BACKENDS) - bundle.engines.keys()
    for name, value in _PARAMETER.findall(re.sub("#.*", "", read_bytes(config).decode())):
        if value in absent.get(name, ()):
            raise InputError(
                f'{config} sets {name} to "{value}", which this export does not have, so Triton '
                'could not load it. Export with that, or set it to "" to let each version choose.'
            )


def _loader(kind: str, precision: str | None = None) -> bytes:
    """Return the `model.py` that names the class `kind` of `xf_runtime.triton`."""
    lines = [f"from xf_runtime.triton import {kind} as TritonPythonModel  # noqa: F401"]
    if precision:
        lines = [
            f"from xf_runtime.triton import {kind}\n\n",
            f"class TritonPythonModel({kind}):",
            f'    precision = "{precision}"',
        ]
    return "\n".join([*lines, ""]).encode()


def _publish_model(folder: Path, config: str, first_version: dict[str, bytes]) -> None:
    files = {f"1/{name}": content for name, content in first_version.items()}
    _publish(folder.parent, folder, files | {_CONFIG: config.encode()})


def _draft_folders(repository: Path) -> list[Path]:
    """Return where a draft may be written, and then be renamed into the repository. Best first.

    Triton takes every folder of its repository for a model, even a hidden one, and does not start
    if one fails. Within a model it passes over folders that are not numbers.
    """
    root = repository.resolve()
    beside = [] if root.is_mount() else [root.with_name(f".{root.name}{_DRAFT}")]
    in_models = [config.with_name(_DRAFT) for config in sorted(root.glob(f"[!.]*/{_CONFIG}"))]
    return [
        draft
        for draft in (*beside, *in_models, root / _DRAFT)
        if os.access(draft.parent, os.W_OK) and draft.parent.stat().st_dev == root.stat().st_dev
    ]


def _publish(repository: Path, folder: Path, files: dict[str, bytes]) -> None:
    """Write a folder as a draft and move it into place, so that Triton never sees a part of it."""
    draft = next(iter(_draft_folders(repository)), repository / _DRAFT)
    remove = partial(shutil.rmtree, draft, ignore_errors=True)
    with registered_cleanup(remove):
        for name, content in files.items():
            write_bytes(draft / name, content)
        shutil.move(draft, folder)  # which copies if a bind mount lies between them
    logger.info("Wrote %s", folder)
