"""Laying out a model's weights for the fused kernel, and compiling that for one kind of GPU."""

import ctypes
import os
import re
import tempfile
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xf_export._architectures import Checkpoint, Linear, Member, search_tables
from xf_runtime._backends import PARAMETER_TYPES, Device
from xf_runtime._base import BackendError, Doubles, InputError, opt
from xf_runtime._format import (
    HEAD_WIDTH,
    N_RAMPS,
    Card,
    EngineFile,
    EngineRecord,
    GraphFile,
    Launch,
    network_sizes,
    target_links,
)

MAX_LEADING = 128
MAX_CLASSES = 128
_MAX_HIDDEN = 256
_WIDTHS = (16, 32, 64)
_LEAST_TILE = 64  # tokens
_TOKENS_PER_WARP = 16  # more would not fit in its registers
# A block of many rows reads the weights less often, but a wide network's would not fit on chip.
_MANY_ROWS, _FEW_ROWS = 64, 16
_MOST_UNITS = 64  # of a residual block, at a time
_MAX_BATCH = 2**18
_ALIGNMENT = 256
# The most shared memory that a block may ask for, in KiB, by compute capability.
_SHARED_KIB = {80: 163, 86: 99, 87: 163, 89: 99, 90: 227, 100: 227, 103: 227, 120: 99, 121: 99}
_POINTERS = {
    "numbers": "*fp32",
    "codes": "*i32",
    "outputs": "*fp32",
    "integers": "*i32",
    "floats": "*fp32",
    "halves": "*fp16",
}
# Launch features that a compiled kernel may need, and that the runtime does not provide.
_UNMET_NEEDS = (
    "global_scratch_size",
    "profile_scratch_size",
    "launch_cooperative_grid",
    "launch_pdl",
)


@dataclass(frozen=True)
class Packed:
    buffers: dict[str, NDArray[Any]]
    constants: dict[str, int]


def require_supported(card: Card) -> None:
    net, width = card.architecture, card.task.width
    rules = {
        f"an n_leading of at most {MAX_LEADING}, not {net.n_leading}": net.n_leading <= MAX_LEADING,
        f"at most {MAX_CLASSES} classes or targets, not {width}": width <= MAX_CLASSES,
        f"d = 16, 32 or 64, not {net.d_model}": net.d_model in _WIDTHS,
        f"heads {HEAD_WIDTH} wide, not {net.d_head}": net.d_head == HEAD_WIDTH,
        "the pooled head, the mask and looked-up embeddings": net.suits_kernels,
    }
    for rule, holds in rules.items():
        if not holds:
            raise _unsupported(rule)


def _unsupported(rule: str) -> InputError:
    return InputError(
        f"The fused kernel takes {rule}. Build this model's engine with {opt.trt(True)}."
    )


def choose_arch(requested: int | None) -> int:
    if requested is None:
        try:
            device = Device(0, extra="fused")
        except BackendError as error:
            raise BackendError(
                f"{error} To compile for another machine, pass {opt.gpu_arch}: 80 for an A100, 86 "
                "for an A10, 89 for an L4 or L40, 90 for an H100."
            ) from error
        device.close()
        requested = device.arch
    if requested not in _SHARED_KIB:
        raise _unsupported(
            f"compute capability {', '.join(map(str, _SHARED_KIB))}, not {requested}"
        )
    return requested


def _padded_size(size: int, least: int) -> int:
    return max(1 << (size - 1).bit_length(), least)


def _padded(array: NDArray[Any], *shape: int) -> NDArray[Any]:
    return np.pad(array, [(0, new - old) for old, new in zip(array.shape, shape, strict=True)])


def _with_bias(linear: Linear, d_in: int, d_out: int) -> Doubles:
    return np.vstack([_padded(linear.weight, d_in, d_out), _padded(linear.bias, d_out)])


def pack_fused(checkpoint: Checkpoint) -> Packed:
    card, slots = checkpoint.card, checkpoint.slots
    net = card.architecture
    order = np.array(card.order)
    n_knots = slots.knots.shape[1]
    d_hidden = len(checkpoint.members[0].head.output.weight)
    if d_hidden > _MAX_HIDDEN:
        raise _unsupported(f"a head at most {_MAX_HIDDEN} wide, not {d_hidden}")
    k = _padded_size(max(net.n_leading, 1), 4)  # leading tokens
    p = _padded_size(net.n_pools, 1)
    f = max(len(order), k)  # features
    h = _padded_size(d_hidden, 16)
    c = _padded_size(card.task.width, 16)  # outputs
    is_narrow = k <= 16 and net.d_model <= 32 and h <= 128 and c <= 32

    ends = _padded(slots.knots[:, [0, -1]], len(order), 2)[order].T
    links, *affine = (
        np.resize(values, c)
        for values in (target_links(card.schema), checkpoint.output_scale, checkpoint.output_bias)
    )
    scalars = [member.head.slope for member in checkpoint.members]
    scalars += [slope / card.task.logit_scale for slope in card.schema.linear.values()]
    ramps = [member.ramps.table for member in checkpoint.members if member.ramps]
    parts: dict[str, list[Any]] = {
        "integers": [
            _padded(order, f),
            _padded(slots.starts[order], f),
            links,
            list(card.schema.linear),
        ],
        "floats": [_padded(ends, 2, f), *search_tables(slots), *affine, scalars, *ramps],
        "halves": [part for m in checkpoint.members for part in _member(card, m, f, p, h, c)],
    }
    types = {"integers": np.int32, "floats": np.float32, "halves": np.float16}
    buffers = {
        name: np.concatenate([np.ravel(part) for part in parts[name]]).astype(dtype)
        for name, dtype in types.items()
    }
    if len(buffers["halves"]) >= 2**31:
        raise _unsupported("fewer category levels than these")
    sizes = network_sizes(card.schema, net)
    constants = {name.upper(): size for name, size in sizes.items()} | {
        "N_KNOTS": n_knots,
        "N_SLOTS": len(checkpoint.members[0].table),
        "D_HIDDEN": d_hidden,
        "ROWS": _MANY_ROWS if is_narrow else _FEW_ROWS,
        "F": f,
        "K": k,
        "T": max(k, _LEAST_TILE),
        "Q": min(_TOKENS_PER_WARP * net.n_heads, max(k, 16)),
        "D": net.d_model,
        "P": p,
        "H": h,
        "U": min(h, _MOST_UNITS),
        "C": c,
    }
    return Packed(buffers, constants)


def _member(card: Card, member: Member, f: int, p: int, h: int, c: int) -> list[Doubles]:
    d, head = card.architecture.d_model, member.head
    parts = [member.table]
    for layer in member.layers:
        key = Linear(layer.key, np.zeros(d))
        linears = (layer.query, key, layer.value, layer.gate, layer.update)
        parts += [_with_bias(linear, d, d) for linear in linears]
    assert head.pools is not None
    parts.append(_padded(head.pools, p, f, d).swapaxes(0, 1))
    if head.hidden:
        parts.append(_with_bias(head.hidden, p * d, h))
    for block in head.blocks:
        inner, outer = (_with_bias(linear, h, h) for linear in (block.inner, block.outer))
        parts.append(outer[-1])
        for start in range(0, h, _MOST_UNITS):
            units = slice(start, min(start + _MOST_UNITS, h))
            parts += [inner[:, units], outer[units]]
    parts.append(_with_bias(head.output.times(card.task.spread), h, c))
    if ramps := member.ramps:
        parts += [_with_bias(linear, h, N_RAMPS) for linear in (ramps.shift, ramps.scale)]
        parts.append(_padded(ramps.weight * card.task.spread, N_RAMPS, c))
    return parts


def compile_kernel(constants: dict[str, int], arch: int) -> Any:
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    from xf_export._engines.fused_kernel import excelformer

    signature = _POINTERS | {"n_rows": "i32"} | dict.fromkeys(constants, "constexpr")
    aligned = {(i,): [["tt.divisibility", 16]] for i in range(len(_POINTERS))}
    n_warps = constants["T"] // _TOKENS_PER_WARP
    # The default cache is in the home folder, which a service account may not have.
    with tempfile.TemporaryDirectory() as folder, triton.knobs.cache.scope():
        triton.knobs.cache.dir = os.getenv("TRITON_CACHE_DIR") or folder
        kernel = triton.compile(
            ASTSource(excelformer, signature, constants, aligned),
            target=GPUTarget("cuda", arch, 32),
            options={"num_warps": n_warps, "num_stages": 1, "enable_fp_fusion": True},
        )
    if not has_known_launch(kernel):
        raise BackendError(
            f"Triton {triton.__version__} launches kernels in a way that the runtime does not "
            "know. Triton 3.6 to 3.9 are known to work."
        )
    if kernel.metadata.shared > 1024 * _SHARED_KIB[arch]:
        raise _unsupported(f"less shared memory on sm_{arch} than this model needs")
    return kernel


def has_known_launch(kernel: Any) -> bool:
    """Return whether a compiled kernel can be launched as the runtime launches it.

    The launch convention is private to Triton, so it is read from the kernel's PTX.
    """
    metadata = kernel.metadata
    entry = re.search(rf"\.entry {metadata.name}\((.*?)\)(.*?){{", kernel.asm["ptx"], re.DOTALL)
    if entry is None:
        return False
    bits = [int(width) for width in re.findall(r"\.param \.[a-z](\d+)", entry[1])]
    return (
        bits == [8 * ctypes.sizeof(parameter) for parameter in PARAMETER_TYPES]
        and re.findall(r"\.reqntid (\d+)", entry[2]) == [str(32 * metadata.num_warps)]
        and metadata.num_ctas == 1
        and not any(getattr(metadata, need, None) for need in _UNMET_NEEDS)
    )


def build_fused_engine(
    checkpoint: Checkpoint, graph: GraphFile, arch: int, max_batch: int | None
) -> EngineFile:
    import triton

    if max_batch is not None and not 1 <= max_batch <= 2**22:
        raise InputError(f"{opt.max_batch} must be from 1 to {2**22:,}; got {max_batch}.")
    packed = pack_fused(checkpoint)
    kernel = compile_kernel(packed.constants, arch)
    weights = b""
    offsets = []
    for buffer in packed.buffers.values():
        offsets.append(len(weights))
        weights += buffer.tobytes() + bytes(-buffer.nbytes % _ALIGNMENT)
    launch = Launch(
        function=kernel.metadata.name,
        threads=32 * kernel.metadata.num_warps,
        shared_bytes=kernel.metadata.shared,
        rows_per_block=packed.constants["ROWS"],
        weight_offsets=offsets,
    )
    record = EngineRecord(
        backend="fused",
        graph_sha256=graph.sha256,
        precision=graph.precision,
        library="triton",
        library_version=triton.__version__,
        gpu=None,
        gpu_arch=arch,
        max_batch=max_batch or _MAX_BATCH,
        launch=launch,
    )
    return EngineFile(record, kernel.asm["cubin"], weights)
