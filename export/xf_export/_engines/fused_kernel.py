"""The whole model as one Triton kernel, from encoded rows to predictions.

A program scores a block of rows, and keeps all their activations on chip. For each member it looks
up the trailing tokens and adds them to the pooled sums, takes the leading ones through the layers a
tile at a time, and then runs the head on all the rows at once. Products take fp16 operands and sum
in fp32. The residual streams, LayerNorm, the softmax and all preprocessing are in fp32.

`fused.py` lays out the three buffers of weights that this reads.
"""

from typing import TypeAlias

import triton
import triton.language as tl

from xf_runtime._base import LARGEST_TERM
from xf_runtime._format import LARGEST_LOG, N_RAMPS

D_HEAD = tl.constexpr(16)
RAMPS = tl.constexpr(N_RAMPS)
LARGEST = tl.constexpr(LARGEST_LOG)
LARGEST_NUMBER = tl.constexpr(LARGEST_TERM)
SOFTMAX, LOG, ORDERED, FROM_ZERO, EACH = map(tl.constexpr, range(1, 6))  # as `LINKS` lists them
Block: TypeAlias = tl.tensor
Pointer: TypeAlias = tl.tensor


@triton.jit
def _locate(
    numbers: Pointer,
    codes: Pointer,
    integers: Pointer,
    floats: Pointer,
    row: Block,
    feature: Block,
    is_real: Block,
    N_NUMBERS: tl.constexpr,
    N_CATEGORIES: tl.constexpr,
    N_KNOTS: tl.constexpr,
    F: tl.constexpr,
) -> tuple[Block, Block]:
    """Return each token's slot in the embedding table, and how far it lies toward the next."""
    column = tl.load(integers + feature)
    start = tl.load(integers + F + feature)
    slot, fraction = start, tl.zeros(start.shape, tl.float32)
    if N_NUMBERS > 0:
        is_number = is_real & (column < N_NUMBERS)
        x = tl.load(numbers + row * N_NUMBERS + column, mask=is_number, other=0.0)
        lowest, highest = tl.load(floats + feature), tl.load(floats + F + feature)
        missing = x != x
        x = tl.minimum(tl.maximum(tl.where(missing, lowest, x), lowest), highest)
        knots = floats + 2 * F
        widths = knots + N_NUMBERS * (N_KNOTS + 1)
        found = tl.where(is_number, start, 0)
        for level in tl.static_range(N_KNOTS.bit_length() - 1):
            ahead = found + (N_KNOTS >> (level + 1))
            found = tl.where(x < tl.load(knots + ahead), found, ahead)
        between = (x - tl.load(knots + found)) / tl.load(widths + found)
        fraction = tl.where(is_number & ~missing, between, 0.0)
        slot = tl.where(is_number, tl.where(missing, start + N_KNOTS, found), slot)
    if N_CATEGORIES > 0:
        is_category = is_real & (column >= N_NUMBERS)
        place = codes + row * N_CATEGORIES + (column - N_NUMBERS)
        slot += tl.load(place, mask=is_category, other=0)
    return slot, fraction


@triton.jit
def _matrix(start: Pointer, HEIGHT: tl.constexpr, WIDTH: tl.constexpr) -> Block:
    return tl.load(start + tl.arange(0, HEIGHT)[:, None] * WIDTH + tl.arange(0, WIDTH)[None, :])


@triton.jit
def _linear(x: Block, start: Pointer, D_IN: tl.constexpr, D_OUT: tl.constexpr) -> Block:
    """Apply a linear layer, stored as a weight [D_IN, D_OUT] with its bias as one more row."""
    bias = tl.load(start + D_IN * D_OUT + tl.arange(0, D_OUT))
    return tl.dot(x, _matrix(start, D_IN, D_OUT)) + bias.to(tl.float32)[None, :]


@triton.jit
def _normalise(z: Block, D: tl.constexpr) -> Block:
    """Apply LayerNorm over the first D columns. Any others must be zeros, and stay so."""
    centred = z - (tl.sum(z, 1) / D)[:, None]
    if z.shape[1] > D:
        centred = tl.where(tl.arange(0, z.shape[1])[None, :] < D, centred, 0.0)
    scale = tl.rsqrt(tl.sum(centred * centred, 1) / D + 1e-5)
    return (centred * scale[:, None]).to(tl.float16)


@triton.jit
def _heads(x: Block, T: tl.constexpr, G: tl.constexpr, D: tl.constexpr) -> Block:
    """Split tokens [T, D] into heads, [groups * heads, G, D_HEAD]."""
    split = tl.reshape(x.to(tl.float16), (T // G, G, D // D_HEAD, D_HEAD))
    return tl.reshape(tl.permute(split, (0, 2, 1, 3)), (T // G * D // D_HEAD, G, D_HEAD))


@triton.jit
def _repeated(x: Block, TIMES: tl.constexpr) -> Block:
    N: tl.constexpr = x.shape[0]
    G: tl.constexpr = x.shape[1]
    copies = tl.broadcast_to(tl.reshape(x, (N, 1, G, D_HEAD)), (N, TIMES, G, D_HEAD))
    return tl.reshape(copies, (N * TIMES, G, D_HEAD))


@triton.jit
def _diam(
    x: Block, weights: Pointer, T: tl.constexpr, K: tl.constexpr, D: tl.constexpr, Q: tl.constexpr
) -> Block:
    """Apply Eq. 2 in groups of G tokens. Rows that share a group are masked from each other.

    A batched product gives each warp whole matrices, so a group's queries are cut into runs of Q
    to make enough for all the warps.
    """
    G: tl.constexpr = max(K, 16)
    SIZE: tl.constexpr = (D + 1) * D
    N: tl.constexpr = T // Q * D // D_HEAD
    queries = tl.reshape(_heads(_linear(x, weights, D, D), T, G, D), (N, Q, D_HEAD))
    keys = _repeated(_heads(tl.dot(x, _matrix(weights + SIZE, D, D)), T, G, D), G // Q)
    values = _repeated(_heads(_linear(x, weights + 2 * SIZE, D, D), T, G, D), G // Q)
    query = (tl.arange(0, N)[:, None, None] * Q + tl.arange(0, Q)[None, :, None]) % G
    key = tl.arange(0, G)[None, None, :]
    scores = tl.dot(queries, tl.permute(keys, (0, 2, 1)))
    scores = tl.where((key <= query) & (key // K == query // K), scores, float("-inf"))
    shares = tl.exp(scores - tl.max(scores, 2)[:, :, None])
    mixed = tl.dot(shares.to(tl.float16), values) * (1 / tl.sum(shares, 2))[:, :, None]
    split = tl.reshape(mixed, (T // G, D // D_HEAD, G, D_HEAD))
    return tl.reshape(tl.permute(split, (0, 2, 1, 3)), (T, D))


@triton.jit
def _aium(x: Block, weights: Pointer, D: tl.constexpr) -> Block:
    """Apply Eq. 1. Triton's language has no tanh, so the gate is written with an exponential."""
    gate = 1 - 2 / (1 + tl.exp(2 * tl.minimum(_linear(x, weights, D, D), 20.0)))
    return gate * _linear(x, weights + (D + 1) * D, D, D)


@triton.jit
def _token(table: Pointer, slot: Block, fraction: Block, D: tl.constexpr) -> Block:
    entries = table + slot[:, None] * D + tl.arange(0, D)[None, :]
    below = tl.load(entries).to(tl.float32)
    return below + fraction[:, None] * (tl.load(entries + D).to(tl.float32) - below)


@triton.jit
def _block(stream: Block, weights: Pointer, D_HIDDEN: tl.constexpr, U: tl.constexpr) -> Block:
    """Apply a residual block of the head, U inner units at a time so that their weights fit."""
    H: tl.constexpr = stream.shape[1]
    x = _normalise(stream, D_HIDDEN)
    stream += tl.load(weights + tl.arange(0, H)).to(tl.float32)[None, :]
    for part in tl.range(H // U, disable_licm=True):
        inner = weights + H + part * (2 * H + 1) * U
        units = _linear(x, inner, H, U)
        units *= tl.sigmoid(tl.maximum(units, -30.0))
        stream = tl.dot(units.to(tl.float16), _matrix(inner + (H + 1) * U, U, H), stream)
    return stream


@triton.jit
def _ramps(
    hidden: Block, heights: Block, weights: Pointer, H: tl.constexpr, C: tl.constexpr
) -> Block:
    """Return the monotone numbers' part of the logits."""
    sums = _linear(hidden, weights, H, RAMPS) + heights
    is_convex = tl.arange(0, RAMPS)[None, :] % 2 == 0
    bent = tl.where(is_convex, tl.maximum(sums, 0.0), tl.minimum(sums, 0.0))
    units = bent * tl.abs(_linear(hidden, weights + (H + 1) * RAMPS, H, RAMPS))
    return tl.dot(units.to(tl.float16), _matrix(weights + 2 * (H + 1) * RAMPS, RAMPS, C))


@triton.jit
def _larger(a: Block, b: Block) -> Block:
    return tl.maximum(a, b)


@triton.jit
def _link(
    logits: Block,
    affine: Pointer,
    links: Pointer,
    N_OUTPUTS: tl.constexpr,
    C: tl.constexpr,
    LINK: tl.constexpr,
) -> Block:
    output = tl.arange(0, C)[None, :]
    if LINK == SOFTMAX:
        logits = tl.where(output < N_OUTPUTS, logits, float("-inf"))
        results = tl.exp(logits - tl.max(logits, 1)[:, None])
        results /= tl.sum(results, 1)[:, None]
    else:
        results = logits * tl.load(affine + output) + tl.load(affine + C + output)
    # Adding zero times the logits keeps a NaN, which a minimum or a maximum would drop.
    powers = tl.exp(tl.minimum(tl.maximum(results, -LARGEST), LARGEST)) + 0 * logits
    if LINK == LOG:
        results = powers
    if LINK == EACH:
        link = tl.load(links + output)
        results = tl.where(link == LOG, powers, results)
        results = tl.where(link == SOFTMAX, powers / (1 + powers), results)
    if LINK == FROM_ZERO:
        results = tl.maximum(results, 0.0)
    if LINK >= ORDERED and LINK != EACH:
        results = tl.associative_scan(results, 1, _larger) + 0 * logits
    return results


@triton.jit
def excelformer(
    numbers: Pointer,
    codes: Pointer,
    outputs: Pointer,
    integers: Pointer,
    floats: Pointer,
    halves: Pointer,
    n_rows: int,
    N_NUMBERS: tl.constexpr,
    N_CATEGORIES: tl.constexpr,
    N_KNOTS: tl.constexpr,
    N_SLOTS: tl.constexpr,
    N_MEMBERS: tl.constexpr,
    N_LEADING: tl.constexpr,
    N_LAYERS: tl.constexpr,
    HAS_HIDDEN_LAYER: tl.constexpr,
    D_HIDDEN: tl.constexpr,
    N_BLOCKS: tl.constexpr,
    N_OUTPUTS: tl.constexpr,
    N_MONOTONE: tl.constexpr,
    N_LINEAR: tl.constexpr,
    EXPOSURE: tl.constexpr,  # the exposure's index among the numbers, or -1
    LINK: tl.constexpr,
    ROWS: tl.constexpr,
    F: tl.constexpr,  # the length of each list of features, which is at least K
    K: tl.constexpr,  # leading tokens, padded to a power of two, as are P, H and C
    T: tl.constexpr,  # tokens in a tile: a whole number of rows
    Q: tl.constexpr,  # queries that one warp takes at a time
    D: tl.constexpr,
    P: tl.constexpr,  # pools
    H: tl.constexpr,  # the head's width
    U: tl.constexpr,  # a block's inner units that are taken at a time
    C: tl.constexpr,  # outputs
) -> None:
    LAYER: tl.constexpr = 5 * (D + 1) * D
    HIDDEN: tl.constexpr = HAS_HIDDEN_LAYER * (P * D + 1) * H
    BLOCK: tl.constexpr = 2 * (H + 1) * H
    HEAD: tl.constexpr = HIDDEN + N_BLOCKS * BLOCK + (H + 1) * C
    MEMBER: tl.constexpr = (
        N_SLOTS * D
        + N_LAYERS * LAYER
        + F * P * D
        + HEAD
        + min(N_MONOTONE, 1) * (2 * H + 2 + C) * RAMPS
    )
    affine = floats + 2 * F + 2 * N_NUMBERS * (N_KNOTS + 1)  # the outputs' scales and biases
    prelus = affine + 2 * C  # each member's slope
    slopes = prelus + N_MEMBERS  # of the linear path
    first_row = tl.program_id(0) * ROWS
    block_rows = first_row + tl.arange(0, ROWS)
    in_pools = tl.arange(0, P)[None, :, None] * D + tl.arange(0, D)[None, None, :]
    logits = tl.zeros((ROWS, C), tl.float32)

    # Hoisting addresses and weights out of these loops would hold them in scarce registers.
    for member in tl.range(N_MEMBERS, disable_licm=True):
        table = halves + member * MEMBER
        layers = table + N_SLOTS * D
        pools = layers + N_LAYERS * LAYER
        sums = tl.zeros((ROWS, P, D), tl.float32)
        for trailing in range(N_LEADING, N_NUMBERS + N_CATEGORIES):
            slots, fractions = _locate(
                numbers, codes, integers, floats, block_rows,
                tl.zeros((ROWS,), tl.int32) + trailing, block_rows < n_rows,
                N_NUMBERS, N_CATEGORIES, N_KNOTS, F,
            )  # fmt: skip
            factors = tl.load(pools + trailing * P * D + in_pools)
            sums += _token(table, slots, fractions, D)[:, None, :] * factors
        pooled = tl.reshape(sums, (ROWS, P * D))

        for tile in tl.range(min(N_LEADING, 1) * ROWS * K // T, disable_licm=True):
            feature, block_row = tl.arange(0, T) % K, tile * (T // K) + tl.arange(0, T) // K
            row, leads = first_row + block_row, feature < N_LEADING
            slot, fraction = _locate(
                numbers, codes, integers, floats, row, feature, (row < n_rows) & leads,
                N_NUMBERS, N_CATEGORIES, N_KNOTS, F,
            )  # fmt: skip
            z = _token(table, slot, fraction, D)
            for layer in range(N_LAYERS):
                z += _diam(_normalise(z, D), layers + layer * LAYER, T, K, D, Q)
                z += _aium(_normalise(z, D), layers + layer * LAYER + 3 * (D + 1) * D, D)
            # Summing each row's tokens is a product with a matrix of zeros and ones. A padding
            # token comes after all the real ones, so none attends to it, and it has no owner.
            owners = (tl.arange(0, ROWS)[:, None] == block_row[None, :]) & leads[None, :]
            weights = tl.load(pools + feature[:, None, None] * P * D + in_pools)
            weighted = tl.reshape(z.to(tl.float16)[:, None, :] * weights, (T, P * D))
            pooled = tl.dot(owners.to(tl.float16), weighted, pooled)

        head = pools + F * P * D
        hidden = _linear(pooled.to(tl.float16), head, P * D, H) if HAS_HIDDEN_LAYER else pooled
        for block in tl.range(N_BLOCKS, disable_licm=True):
            hidden = _block(hidden, head + HIDDEN + block * BLOCK, D_HIDDEN, U)
        hidden = tl.where(hidden < 0, hidden * tl.load(prelus + member), hidden)
        logits += _linear(hidden.to(tl.float16), head + HIDDEN + N_BLOCKS * BLOCK, H, C)
        if N_MONOTONE > 0:
            ramps = slopes + N_LINEAR + member * (N_MONOTONE * (N_KNOTS + 1) + 1) * RAMPS
            heights = tl.zeros((ROWS, RAMPS), tl.float32)
            for i in range(N_MONOTONE):
                place = tl.zeros((ROWS,), tl.int32) + (N_NUMBERS + N_CATEGORIES - N_MONOTONE + i)
                knot, between = _locate(
                    numbers, codes, integers, floats, block_rows, place, block_rows < n_rows,
                    N_NUMBERS, N_CATEGORIES, N_KNOTS, F,
                )  # fmt: skip
                knot += i * (N_KNOTS + 1) - tl.load(integers + F + place)
                cells = ramps + knot[:, None] * RAMPS + tl.arange(0, RAMPS)[None, :]
                below = tl.load(cells)
                heights += below + between[:, None] * (tl.load(cells + RAMPS) - below)
            logits += _ramps(hidden.to(tl.float16), heights, head + HEAD, H, C)

    rows, output = block_rows[:, None], tl.arange(0, C)[None, :]
    for term in range(N_LINEAR):
        terms = numbers + rows * N_NUMBERS + tl.load(integers + 2 * F + C + term)
        x = tl.load(terms, mask=rows < n_rows, other=0.0)
        x = tl.minimum(tl.maximum(tl.where(x == x, x, 0.0), -LARGEST_NUMBER), LARGEST_NUMBER)
        logits += tl.where(output >= (1 if LINK == SOFTMAX else 0), x * tl.load(slopes + term), 0.0)
    results = _link(logits, affine, integers + 2 * F, N_OUTPUTS, C, LINK)
    if EXPOSURE >= 0:
        results *= tl.load(numbers + rows * N_NUMBERS + EXPOSURE, mask=rows < n_rows, other=0.0)
    is_wanted = (rows < n_rows) & (output < N_OUTPUTS)
    tl.store(outputs + rows * N_OUTPUTS + output, results, mask=is_wanted)
