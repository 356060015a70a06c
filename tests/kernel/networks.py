"""Networks of random shapes and weights, as stored, with what `reference` makes of them."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from tests import reference
from xf_export._architectures.checkpoint import Checkpoint
from xf_export._architectures.folding import fold_tensors
from xf_export._architectures.native import kernel_tensors
from xf_runtime._backends.native import packing
from xf_runtime._backends.native.backend import Walk
from xf_runtime._backends.native.packing import pack_network
from xf_runtime._base.arrays import Encoded
from xf_runtime._cells.column import Column
from xf_runtime._format.architecture import Architecture
from xf_runtime._format.card import Card, Reference
from xf_runtime._format.probes import Probes
from xf_runtime._schema.schema import Schema
from xf_runtime._tasks.classes import Classes
from xf_runtime._tasks.quantiles import Quantiles
from xf_runtime._tasks.rate import Rate
from xf_runtime._tasks.several import Several
from xf_runtime._tasks.two_classes import TwoClasses
from xf_runtime._tasks.value import Value

SEEDS = range(34)
_FIRST_WITH_A_JOB, _FIRST_WITH_SEVERAL_TARGETS = 24, 32
# Of the largest output, or of 1.
TOLERANCES = {"fp32": 5e-6, "int16": 1e-3, "bf16": 2e-2}


@dataclass(frozen=True)
class Network:
    checkpoint: Checkpoint
    looks_up_first_layer: bool
    rows: Encoded
    expected: np.ndarray

    def packed(self, precision="fp32"):
        card, tensors = self.checkpoint.card, kernel_tensors(self.checkpoint)
        most = packing.MOST_LOOKED_UP_BYTES * self.looks_up_first_layer
        return pack_network(card.schema, card.architecture, card.order, tensors, precision, most)

    def walk(self, n_points):
        """Two groups of sources, a walk that sometimes stands still, and its points as rows."""
        random, order = np.random.default_rng(n_points), self.packed().arrays["order"]
        sources = self.rows[random.integers(len(self.rows), size=2 * 19)]
        picks = np.empty((n_points, len(order)), int)
        for i in range(n_points):
            is_new = random.random(len(order)) < (1.5 / len(order) if i else 0.9)
            picks[i] = np.where(
                is_new, random.integers(19, size=len(order)), picks[i - 1] * (i > 0)
            )
        rows = np.vstack([picks, picks + 19])[:, order.argsort()]
        parts = zip(
            vars(sources).values(), np.hsplit(rows, [sources.numbers.shape[1]]), strict=True
        )
        points = Encoded(*(np.take_along_axis(cells, chosen, 0) for cells, chosen in parts))
        return sources, Walk.through(picks, 19), points

    def check(self, found, precision="fp32"):
        tolerance = TOLERANCES[precision] * max(abs(self.expected).max(), 1)
        np.testing.assert_allclose(found, self.expected[: len(found)], rtol=0, atol=tolerance)


@cache
def network(seed):
    random = np.random.default_rng(seed)
    f = [1, 2, 3, 4, 5, 7, 8, 13, 16, 17, 33, 70][seed % 12]
    n_numbers = [f, 0, f // 2, f - 1, f][seed % 5]
    n_heads, d_head = [(2, 16), (1, 16), (4, 16), (3, 5), (1, 9), (8, 1), (2, 12)][seed % 7]
    n_classes = int(random.choice([0, 0, 2, 3, 9, 37]))
    net, d_hidden = _shape(random, seed, f, n_heads, n_heads * d_head)
    columns = [Column(f"x{i}", "number") for i in range(n_numbers)]
    for i, n_levels in enumerate(random.integers(1, 30, f - n_numbers)):
        columns.append(Column(f"c{i}", "category", levels=tuple(map(str, range(n_levels)))))
    kind = {0: Value, 2: TwoClasses}.get(n_classes, Classes)
    target = kind("y", tuple(range(n_classes)), scale=1 if n_classes else 2.5)
    schema = Schema(tuple(columns), target)
    if seed >= _FIRST_WITH_SEVERAL_TARGETS:
        parts = [Value("a", scale=2.5), TwoClasses("b", (0, 1)), Rate("c", loss="poisson")]
        schema = replace(schema, task=Several.of(parts * (1 + seed % 2 * 3)))
    elif seed >= _FIRST_WITH_A_JOB:
        schema = _with_a_job(schema, seed)

    tensors = _tensors(random, schema, net, d_hidden)
    rows = _rows(random, schema, tensors["number_knots"], 70 if f < 10 else 19)
    order = (
        *(i for i in random.permutation(f).tolist() if i not in schema.monotone),
        *schema.monotone,
    )
    if schema.exposure is not None:
        rows.numbers[:, schema.exposure] = random.random(len(rows))
    rows.numbers[:, list(schema.linear)] = rows.numbers[:, list(schema.linear)].clip(-9, 9)
    unused = Reference([], [], [], [], []), Probes(rows[:0], np.zeros(0))
    card = Card(schema, net, order, (), *unused, {}, "")
    expected = reference.predict(card.to_json(), tensors, rows.numbers, rows.codes)
    return Network(fold_tensors(card, tensors), seed % 4 > 0, rows, expected)


def _shape(random, seed, f, n_heads, d):
    """The architecture, and its head's width. Every fourth is that of architecture 1."""
    n_leading, n_pools, n_blocks, has_hidden_layer = f, 2, 0, True
    if seed % 4 != 1:
        n_leading = min(int(random.choice([0, 1, 4, 4, 6, 19])), f)
        n_pools, n_blocks = int(random.integers(1, 7)), int(random.integers(0, 3))
        has_hidden_layer = not n_blocks or seed % 3 == 0
    d_hidden = int(random.choice([8, 13, 64])) if has_hidden_layer else n_pools * d
    net = Architecture(
        d_model=d,
        n_heads=n_heads,
        n_layers=1 + seed % 3 if n_leading else 0,
        head="pooled",
        has_lookup=True,
        masked=True,
        n_members=int(random.integers(1, 3)),
        n_leading=n_leading,
        n_pools=n_pools,
        has_hidden_layer=has_hidden_layer,
        n_blocks=n_blocks,
        d_block=d_hidden if n_blocks else 0,
    )
    return net, d_hidden


def _with_a_job(schema, seed):
    """Monotone numbers and a linear path, with each link in turn."""
    target = [
        Rate("y", loss="poisson"),
        Quantiles(
            "y",
            scale=2.5,
            loss="pinball",
            quantiles=(0.1, 0.2, 0.7, 0.8, 0.9),
            is_never_negative=seed % 2 > 0,
        ),
        TwoClasses("y", (0, 1)),
    ][seed % 3]
    columns = [
        replace(c, direction=1) if i % 2 == 0 and not c.levels else c
        for i, c in enumerate(schema.columns)
    ]
    if target.loss == "poisson" and schema.n_numbers > 1:
        columns[1] = replace(columns[1], kind="exposure")
    if schema.n_numbers > 2:
        columns[2] = replace(columns[2], slope=-0.3)
    return Schema(tuple(columns), target)


def _tensors(random, schema, net, d_hidden):
    f, d, n_numbers = len(schema.features), net.d_model, schema.n_numbers
    n_codes = sum(2 + len(column.levels) for column in schema.categorical)
    n_logits = schema.task.n_logits

    def normal(*shape, scale=1.0):
        return random.normal(0, scale, shape).astype(np.float32)

    knots = np.sort(normal(n_numbers, 64))
    for own in knots:
        n_different = random.choice([1, 2, 40, 64])
        own[n_different:] = own[n_different - 1]
    tensors = {
        "number_knots": knots,
        "number_values": normal(n_numbers, 65),
        "temperature": np.linspace(1.3, 3, len(schema.task.parts)),
        "target_mean": np.array([0.7 * (not part.classes) for part in schema.task.parts]),
    }
    for i in range(net.n_members):
        own = {
            "embedding.gated": normal(4, f, d, scale=0.5),
            "embedding.category_values": normal(n_codes),
            "embedding.number_offsets": normal(n_numbers, 65, d),
            "embedding.category_offsets": normal(5, d),
            "embedding.category_rows": random.integers(0, 5, n_codes),
            "head.pools": normal(net.n_pools, f, d),
            "head.slope": normal(1),
        }
        linears = {"head.output": (n_logits, d_hidden)}
        if net.has_hidden_layer:
            linears["head.hidden"] = (d_hidden, net.n_pools * d)
        for j in range(net.n_blocks):
            linears |= {f"head.blocks.{j}.{n}": (d_hidden, d_hidden) for n in ("inner", "outer")}
        if schema.monotone:
            linears |= dict.fromkeys(("ramps.shift", "ramps.scale"), (16, d_hidden))
            own["ramps.table"] = normal(len(schema.monotone), 65, 16)
            own["ramps.weight"] = normal(16, n_logits, scale=0.02)
        for j in range(net.n_layers):
            for name in ("diam.query", "diam.key", "diam.value", "aium.gate", "aium.update"):
                linears[f"layers.{j}.{name}"] = (d, d)
        for name, (d_out, d_in) in linears.items():
            own[f"{name}.weight"] = normal(d_out, d_in, scale=d_in**-0.5)
            if not name.endswith("key"):
                own[f"{name}.bias"] = normal(d_out, scale=0.3)
        tensors |= {f"members.{i}.{name}": tensor for name, tensor in own.items()}
    return tensors


def _rows(random, schema, knots, n_rows):
    numbers = random.normal(size=(n_rows, schema.n_numbers)).astype(np.float32)
    on_knots = knots[np.arange(len(knots)), random.integers(0, 64, numbers.shape)]
    for odd in (on_knots, np.nan, np.inf, -np.inf, -3e38):
        numbers = np.where(random.random(numbers.shape) < 0.06, np.float32(odd), numbers)
    counts = np.array([2 + len(column.levels) for column in schema.categorical])
    return Encoded(numbers, (random.random((n_rows, len(counts))) * counts).astype(np.int32))
