"""What `xf-export` does. Everything is built and checked in memory before any file is written."""

import logging
from os import PathLike
from pathlib import Path

from xf_runtime._atomic import write_bytes
from xf_runtime._backends.tensorrt_library import Library, installed_library
from xf_runtime._bundle import Bundle
from xf_runtime._card import CARD_FILE, WEIGHTS_FILE, Card, read_model_file
from xf_runtime._engine_file import ENGINES_FOLDER, EngineFile
from xf_runtime._errors import BackendError, InputError, require_choice, require_extra
from xf_runtime._graph_file import PRECISIONS, GraphFile
from xf_runtime._runner import Runner

logger = logging.getLogger(__name__)

_TIMING_CACHE = Path(ENGINES_FOLDER, "tensorrt.timing-cache")


def export_model(
    model: str | PathLike[str],
    *,
    precision: str = "fp32",
    trt: bool = False,
    max_batch: int | None = None,
    out: str | PathLike[str] | None = None,
) -> Path:
    """Write a trained model's ONNX graph and, if asked, build an engine. Returns the graph's path.

    Args:
        model: the folder that training wrote.
        precision: "fp32" or "fp16". The fp32 graph, `model.onnx`, is written in any case.
        trt: build a TensorRT engine from the graph.
        max_batch: the engine's largest batch. By default it is sized from the model's width.
        out: export to a copy of the model in this folder, and leave `model` untouched.
    """
    require_choice("precision", precision, PRECISIONS)
    require_extra("export", "onnx", "onnx_ir", "safetensors", purpose="Exporting")
    if max_batch is not None and not trt:
        raise InputError("--max-batch is for an engine. Add --trt.")
    library = installed_library() if trt else None
    from xf_export._checkpoint import Checkpoint
    from xf_export._graph import build_graph, to_file
    from xf_export._verify import verify

    source = Path(model)
    checkpoint = Checkpoint.read(source)
    card = checkpoint.card
    folder = source if out is None else _check_copy(Path(out), card)

    files: dict[Path, bytes] = {}
    if folder != source:
        files = {Path(name): read_model_file(source / name) for name in (WEIGHTS_FILE, CARD_FILE)}
    for name in dict.fromkeys(["fp32", precision]):
        graph = to_file(build_graph(checkpoint, name), card, name)
        logger.info("%s matches the probes to %.1e.", graph.name, verify(graph))
        files[Path(graph.name)] = graph.content
    engines = []
    if library:
        engines.append(_tensorrt_engine(library, graph, max_batch, folder, files))

    try:
        for path, content in files.items():
            write_bytes(folder / path, content)
        for engine in engines:
            logger.info("Wrote %s", engine.write(folder))
    except InputError as error:
        raise InputError(f"{error} Pass --out DIR to export to a copy elsewhere.") from error
    return folder / graph.name


def _check_copy(out: Path, card: Card) -> Path:
    is_free = not out.exists() or (out.is_dir() and not any(out.iterdir()))
    holds_model = (out / CARD_FILE).exists()
    if not is_free and not (holds_model and Card.read(out).weights_sha256 == card.weights_sha256):
        raise InputError(f"{out} exists, and is not a copy of this model. Name a new folder.")
    return out


def _tensorrt_engine(
    library: Library,
    graph: GraphFile,
    max_batch: int | None,
    folder: Path,
    files: dict[Path, bytes],
) -> EngineFile:
    from xf_export._tensorrt import batch_limit, build_engine

    max_batch = batch_limit(graph.card, max_batch)
    logger.info(
        "Building with %s %s, for batches of up to %d rows.",
        library.name,
        library.version,
        max_batch,
    )
    cache = folder / _TIMING_CACHE
    built = build_engine(library, graph, max_batch, cache.read_bytes() if cache.exists() else b"")
    if built.timing_cache:
        files[_TIMING_CACHE] = built.timing_cache
    _try_engine(built.engine, graph)
    return built.engine


def _try_engine(engine: EngineFile, graph: GraphFile) -> None:
    """Replay the probes if the engine can run here. A wrong answer is a ModelError, and raises."""
    backend = engine.record.backend
    try:
        Runner(Bundle(graph, {backend: engine}, {}), backend, n_threads=1, device_index=0)
    except BackendError as error:
        if engine.record.gpu is not None:
            raise
        logger.warning(
            "The engine is built, but has not been run. It will check itself when it is loaded. %s",
            str(error).split(". ")[0] + ".",
        )
    else:
        logger.info("The engine matches the probes.")
