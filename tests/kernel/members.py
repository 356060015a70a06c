"""Networks of random shapes in training, with no small weights, and a batch with its noise."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import torch

from tests import support
from xf_trainer._fitting.feeds import FromMemory
from xf_trainer._fitting.problem import Problem
from xf_trainer._fitting.torch_step import TorchStepper
from xf_trainer._model.inputs import Examples
from xf_trainer._model.native import PackedNetwork
from xf_trainer._model.network import ExcelFormer
from xf_trainer._reading.loading import Table
from xf_trainer._settings.settings import Recipe, Settings

SEEDS = range(14)


@dataclass(frozen=True)
class Case:
    problem: Problem
    network: ExcelFormer
    examples: Examples
    n_rows: int

    @property
    def inputs(self):
        return self.examples.inputs[: self.n_rows]

    def noise(self):
        training = FromMemory(self.examples, np.arange(len(self.examples)))
        stepper = TorchStepper(self.problem, self.network, self.network.recipe, training, seed=0)
        noise = stepper._draw_noise(step=0, strength=1)[: self.n_rows]
        noise.known_levels[::3] = 0
        return noise

    def in_kernel(self):
        """Its packed weights, and a pass that has gone forward, and back from its outputs."""
        packed, noise = PackedNetwork(self.network), self.noise().packed().numpy()
        run = packed.batch_pass(*noise.shape)
        for given, tensor in zip(run.inputs, self.inputs.embedded(), strict=True):
            given[...] = tensor
        run.forward(noise)
        run.d_logits[...] = run.logits
        run.backward(run.hidden)
        return packed, run


def problem_of(table, recipe, **settings):
    dataset = support.load(table, **settings).dataset
    information = np.random.default_rng(0).random(len(dataset.schema.features))
    loaded = Table("table", dataset, [], Settings(), information=information)
    return Problem.of(loaded, np.arange(len(table)), recipe, torch.device("cpu"))


def random_case(seed):
    random, n = np.random.default_rng(seed), 120
    n_numbers, n_categories = [(1, 0), (0, 2), (5, 3), (16, 1), (30, 3), (97, 0), (7, 1)][seed % 7]
    columns = {
        f"x{i}": np.where(random.random(n) < 0.1, np.nan, random.normal(size=n).round(i % 3))
        for i in range(n_numbers)
    }
    columns |= {
        f"c{i}": random.choice(list("abcdefghijklmnopqrstuvwxyz"[: 3 + 20 * i]), n)
        for i in range(n_categories)
    }
    d, n_heads = [(16, 1), (32, 2), (48, 3), (32, 1), (64, 2)][seed % 5]
    recipe = Recipe(
        d_model=d,
        n_heads=n_heads,
        n_leading=[4, 1000, 3, 0, 4, 1000, 2, 4, 1, 7, 19, 4, 4, 5][seed],
        n_layers=1 + seed % 3,
        d_hidden=[2 * d, 80, 5 * d, d][seed % 4],
        n_blocks=[1, 0, 2, 1, 2][seed % 5],
        attenuation=1,
        feature_dropout=0.1,
        mix=["hidden", "swap"][seed % 2],
    )
    table = pa.table(columns | {"y": random.integers(0, 3 if seed % 3 else 2, n)})
    problem = problem_of(table, recipe, increasing=["x1"] if seed == 6 else [])
    network, examples = problem.start(recipe, np.arange(n), seed)
    network.ramps, embedding = None, network.embedding  # the kernel leaves those to torch
    with torch.no_grad():
        for weight in network.parameters():
            weight += torch.from_numpy(random.normal(0, 0.1, weight.shape))
    if seed % 4 == 2:  # as in an update
        shapes = (n_numbers, 65, d), (len(embedding.category_rows), d)
        embedding.inherited_numbers, embedding.inherited_codes = (
            torch.from_numpy(random.normal(size=shape)).float() for shape in shapes
        )
        embedding.level_rates[::2] = 3
    return Case(problem, network, examples, [101, 2, 13, 37, 1, 50][seed % 6])
