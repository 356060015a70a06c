"""What `xf-export` does. Everything is built and checked in memory before any file is written."""

import logging
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from xf_runtime._backends import Library, Runner, installed_library
from xf_runtime._base import (
    InputError,
    ModelError,
    NoDeviceError,
    locked,
    opt,
    path_of,
    place_of,
    read_bytes,
    require_choice,
    require_extra,
    write_bytes,
)
from xf_runtime._format import (
    CARD_FILE,
    ENGINES_FOLDER,
    PRECISIONS,
    WEIGHTS_FILE,
    Bundle,
    Card,
    EngineFile,
    GraphFile,
    graph_name,
    model_path,
    read_model_file,
)
from xf_runtime._schema import ON_BAD_VALUE
from xf_runtime._scoring import make_background
from xf_runtime._tables import ReadOptions

if TYPE_CHECKING:
    from xf_export._architectures import Checkpoint

logger = logging.getLogger(__name__)

_TIMING_CACHE = Path(ENGINES_FOLDER, "tensorrt.timing-cache")


def export_model(
    model: str | PathLike[str],
    *,
    precision: str = "fp32",
    data: str | PathLike[str] | None = None,
    trt: bool = False,
    fused: bool = False,
    gpu_arch: int | None = None,
    max_batch: int | None = None,
    raw_inputs: bool = False,
    out: str | PathLike[str] | None = None,
    triton: str | PathLike[str] | None = None,
    triton_ensemble: bool = False,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str = ReadOptions.encoding,
    date_format: str | None = None,
    time_zone: str | None = None,
    sheet: str | None = None,
    query: str | None = None,
    on_bad_value: str = "error",
) -> Path:
    """Write a trained model's ONNX graph, build any engines, and return the graph's path.

    Args:
        model: the folder that training wrote.
        precision: "fp32", "fp16" or "int8". The fp32 graph, `model.onnx`, is written in any case.
        data: real rows, of which a background for explanations is made. For int8, they calibrate
            and judge it instead, and need their target.
        trt: build a TensorRT engine from the graph.
        fused: compile the fused kernel, which is always in fp16.
        gpu_arch: the compute capability to compile it for, such as 90. By default this GPU's.
        max_batch: an engine's largest batch. By default it is sized from the model's width.
        raw_inputs: also write `model.raw.onnx`, which has one input for each column, and a sample
            of its inputs and outputs.
        out: export to a copy of the model in this folder, and leave `model` untouched.
        triton: also add the model, as a new version, to this repository of Triton Inference Server.
        triton_ensemble: add it as an ensemble around Triton's own TensorRT or ONNX backend.
        delimiter, decimal, encoding, date_format, time_zone, sheet, query, on_bad_value: how to
            read `data`, as for `xf-score`.

    Example:
        >>> from xf_export import export_model
        >>> export_model("model", precision="fp16", out="exported").name
        'model.fp16.onnx'
    """
    require_choice("precision", precision, PRECISIONS)
    reading = ReadOptions(
        delimiter=delimiter,
        decimal=decimal,
        encoding=encoding,
        date_format=date_format,
        time_zone=time_zone,
        sheet=sheet,
        query=query,
    )
    require_choice("on_bad_value", on_bad_value, ON_BAD_VALUE)
    is_int8 = precision == "int8"
    for is_wrong, message in (
        (is_int8 and (trt or fused), "int8 is for the CPU only. For a GPU, use fp16."),
        (is_int8 and data is None, f"int8 needs {opt.data}: real rows, with their target."),
        (triton_ensemble and triton is None, f"{opt.triton_ensemble} needs {opt.triton} REPO."),
        (triton_ensemble and fused, f"The fused kernel runs only in the plain {opt.triton} model."),
        (
            gpu_arch is not None and not fused,
            f"{opt.gpu_arch} is for the kernel. Add {opt.fused(True)}.",
        ),
        (
            max_batch is not None and not (trt or fused),
            f"{opt.max_batch} is for {opt.trt(True)} or {opt.fused(True)}.",
        ),
    ):
        if is_wrong:
            raise InputError(message)
    require_extra("export", "onnx", "onnx_ir", "safetensors", purpose="Exporting")
    if is_int8:
        require_extra("cpu", "onnxruntime", purpose="Calibrating int8")
    if fused:
        require_extra("fused", "triton", purpose="Compiling the fused kernel")
    library = installed_library() if trt else None

    from xf_export._architectures import read_checkpoint
    from xf_export._data import background_in, sample_rows, stored_engines, stored_graphs
    from xf_export._onnx import (
        export_graph,
        export_int8,
        export_raw_graph,
        run_in_chunks,
        with_background,
    )

    source = model_path(model)
    checkpoint = read_checkpoint(source)
    folder = source if out is None else _check_copy(path_of(out), checkpoint.card)
    if (stored_background := background_in(source)) is not None:
        checkpoint = replace(checkpoint, background=stored_background)
    card = checkpoint.card
    graphs = {"fp32": export_graph(checkpoint, "fp32")}
    if data is not None:
        rows, y_true = sample_rows(
            card.schema, place_of(data), reading, on_bad_value, with_target=is_int8
        )
        if not is_int8 or checkpoint.background is None:
            background = make_background(
                card.schema, card.architecture, rows, run_in_chunks(graphs["fp32"])
            )
            checkpoint = replace(checkpoint, background=background)
            graphs = stored_graphs(folder) | graphs
            graphs = {name: with_background(graph, background) for name, graph in graphs.items()}
        if is_int8:
            graphs["int8"] = export_int8(checkpoint, graphs["fp32"], rows, y_true, place_of(data))
    if precision == "fp16" or fused:
        graphs["fp16"] = export_graph(checkpoint, "fp16")

    files = {Path(graph_name(name)): graph.content for name, graph in graphs.items()}
    if folder != source:  # the card comes first: it marks the folder as this model's
        files = {Path(n): read_model_file(source / n) for n in (CARD_FILE, WEIGHTS_FILE)} | files
    if raw_inputs:
        raw_files = export_raw_graph(checkpoint, graphs["fp32"])
        files |= {Path(name): content for name, content in raw_files.items()}
    # The weights are the same, so an engine still holds for a graph that has been written again.
    restamped = [
        engine.built_from(graph)
        for engine in stored_engines(folder)
        if (graph := graphs.get(engine.record.precision))
        and graph.sha256 != engine.record.graph_sha256
    ]
    engines = []
    if fused:
        engines.append(_fused_engine(checkpoint, graphs["fp16"], gpu_arch, max_batch))
    if library:
        engines.append(_tensorrt_engine(library, graphs[precision], max_batch, folder, files))
    with locked(folder):  # as training does while it replaces the folder
        _require_unchanged(source, checkpoint.card)
        if out is not None:
            _check_copy(folder, checkpoint.card)
        _write(folder, files, restamped + engines)
    if triton is not None:
        from xf_export._engines import add_to_repository

        bundle = Bundle(graphs[precision], {e.record.backend: e for e in engines})
        name = path_of(model).resolve().name
        add_to_repository(path_of(triton), name, bundle, graphs, triton_ensemble)
    return folder / graph_name(precision)


def _require_unchanged(source: Path, card: Card) -> None:
    if Card.read(source).to_json()["sha256"] != card.to_json()["sha256"]:
        raise ModelError(
            f"Nothing was written: another model replaced {source} meanwhile. Export it again."
        )


def _check_copy(out: Path, card: Card) -> Path:
    is_free = not out.exists() or (out.is_dir() and not any(out.iterdir()))
    holds_model = (out / CARD_FILE).exists()
    if not is_free and not (holds_model and Card.read(out).weights_sha256 == card.weights_sha256):
        raise InputError(f"{out} exists, and is not a copy of this model. Name a new folder.")
    return out


def _write(folder: Path, files: dict[Path, bytes], engines: list[EngineFile]) -> None:
    try:
        for path, content in files.items():
            write_bytes(folder / path, content)
            if path.suffix == ".onnx":
                logger.info("Wrote %s", folder / path)
        for engine in engines:
            logger.info("Wrote %s", engine.write(folder))
    except InputError as error:
        raise InputError(f"{error} Pass {opt.out} DIR to export to a copy elsewhere.") from error


def _fused_engine(
    checkpoint: "Checkpoint", graph: GraphFile, gpu_arch: int | None, max_batch: int | None
) -> EngineFile:
    from xf_export._engines import build_fused_engine, choose_arch, require_supported

    require_supported(checkpoint.card)
    arch = choose_arch(gpu_arch)
    logger.info("Compiling the fused kernel for sm_%d.", arch)
    return _checked_on_gpu(build_fused_engine(checkpoint, graph, arch, max_batch), graph)


def _tensorrt_engine(
    library: Library,
    graph: GraphFile,
    max_batch: int | None,
    folder: Path,
    files: dict[Path, bytes],
) -> EngineFile:
    from xf_export._engines import batch_limit, build_tensorrt_engine

    max_batch = batch_limit(graph.card, max_batch)
    logger.info("Building with %s %s, for up to %d rows.", library.name, library.version, max_batch)
    cache = folder / _TIMING_CACHE
    timings = read_bytes(cache) if cache.exists() else b""
    built = build_tensorrt_engine(library, graph, max_batch, timings)
    if built.timing_cache:
        files[_TIMING_CACHE] = built.timing_cache
    return _checked_on_gpu(built.engine, graph)


def _checked_on_gpu(engine: EngineFile, graph: GraphFile) -> EngineFile:
    """Replay the probes if the engine's GPU is here. Any other failure raises."""
    backend = engine.record.backend
    try:
        Runner(Bundle(graph, {backend: engine}), backend, n_threads=1, device_index=0)
    except NoDeviceError:
        logger.warning(
            "The %s engine is built, but there is no GPU here to run it on. It will check itself "
            "when it is loaded.",
            backend,
        )
    else:
        logger.info("The %s engine matches the trained network.", backend)
    return engine
