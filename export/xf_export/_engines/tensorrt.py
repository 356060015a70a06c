"""Building a TensorRT engine from a graph."""

import logging
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from xf_runtime._backends import Device, Library
from xf_runtime._base import BackendError, Encoded, InputError, opt
from xf_runtime._format import Card, EngineFile, EngineRecord, GraphFile

logger = logging.getLogger(__name__)

# The builder accepts larger profiles without complaint, but its kernels do not.
_MOST_ROWS = 65_535
_MOST_ELEMENTS = 2**31 - 1
_ACTIVATION_BYTES = 2**29


def batch_limit(card: Card, requested: int | None) -> int:
    """Return the profile's largest batch: the one requested, or one that suits the model."""
    net = card.architecture
    scores = net.n_heads * net.n_leading * max(net.n_leading, 16)
    largest_tensor = max(net.n_pools * len(card.order) * net.d_model, scores, net.d_block)
    limit = min(_MOST_ROWS, _MOST_ELEMENTS // largest_tensor)
    if requested is None:
        fitting = max(min(_ACTIVATION_BYTES // card.bytes_per_row, limit), 1)
        return 1 << (fitting.bit_length() - 1)
    if not 1 <= requested <= limit:
        raise InputError(
            f"{opt.max_batch} must be from 1 to {limit:,} for this model; got {requested}."
        )
    return requested


def needs_gpu(library: Library) -> bool:
    """Return whether building needs a GPU.

    TensorRT times kernels on the GPU. TensorRT-RTX leaves that to the machine that loads.
    """
    return library.name == "tensorrt"


@dataclass(frozen=True)
class Built:
    engine: EngineFile
    timing_cache: bytes | None


def build_tensorrt_engine(
    library: Library, graph: GraphFile, max_batch: int, timing_cache: bytes
) -> Built:
    with ExitStack() as stack:
        device = Device(0, extra="trt") if needs_gpu(library) else None
        if device:
            stack.callback(device.close)
            stack.enter_context(device.current())
        plan, timings = _build(library, graph, max_batch, timing_cache)
    record = EngineRecord(
        backend="tensorrt",
        graph_sha256=graph.sha256,
        precision=graph.precision,
        library=library.name,
        library_version=library.version,
        gpu=device.name if device else None,
        gpu_arch=device.arch if device else None,
        max_batch=max_batch,
    )
    return Built(EngineFile(record, plan), timings)


def _build(
    library: Library, graph: GraphFile, max_batch: int, timing_cache: bytes
) -> tuple[bytes, bytes | None]:
    trt, check = library.module, library.check
    builder = library.start("Builder")
    # Precision then comes from the graph's own types, as it always does from version 11 on.
    strongly_typed = getattr(trt.NetworkDefinitionCreationFlag, "STRONGLY_TYPED", None)
    flags = 0 if strongly_typed is None else 1 << int(strongly_typed)
    network = check(builder.create_network(flags), "make a network")
    parser = trt.OnnxParser(network, library.logger)
    if not parser.parse(graph.content):
        raise BackendError(f"{library.name} could not read {graph.name}: {parser.get_error(0)}")

    config = check(builder.create_builder_config(), "make a configuration")
    config.clear_flag(trt.BuilderFlag.TF32)  # ten bits of mantissa would fail the fp32 probes
    profile = _profile(builder, graph.card.probes.rows, max_batch)
    check(config.add_optimization_profile(profile) >= 0, "add the optimisation profile")
    cache = _attach_cache(config, timing_cache) if needs_gpu(library) else None
    plan = check(builder.build_serialized_network(network, config), "build the engine")
    timings = cache.serialize() if cache is not None else None
    return bytes(plan), None if timings is None else bytes(timings)


def _profile(builder: Any, example: Encoded, max_batch: int) -> Any:
    """Return a profile tuned for full chunks, which are all but the last of any large job."""
    profile = builder.create_optimization_profile()
    for name, array in example.inputs().items():
        width = array.shape[1]
        profile.set_shape(name, (1, width), (max_batch, width), (max_batch, width))
    return profile


def _attach_cache(config: Any, stored: bytes) -> Any:
    """Attach the stored timing cache, or a new one if it is from another GPU or version."""
    for content in (stored, b""):
        cache = config.create_timing_cache(content)
        if cache is not None and config.set_timing_cache(cache, False):
            return cache
    return None
