"""Training one network: rounds of steps, each followed by validation, until it stops gaining."""

import copy
import math
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from dataclasses import asdict, dataclass, field, replace
from threading import Event

import torch

from xf_runtime._backends import free_tape
from xf_runtime._base import InputError, Integers
from xf_trainer._fitting import snapshot
from xf_trainer._fitting.problem import Problem
from xf_trainer._fitting.step import Stepper, batches
from xf_trainer._fitting.validation import Validation
from xf_trainer._model import Examples, ExcelFormer
from xf_trainer._settings import Deadline, Recipe
from xf_trainer._workspace import Progress

_N_ROUNDS = 25
_MOST_STEPS_IN_A_ROUND = 500
_SECONDS_BETWEEN_SNAPSHOTS = 2.0


class DivergedError(InputError):
    pass


@dataclass(frozen=True)
class Stage:
    """All that a stage of training is told, besides what to learn."""

    name: str
    seed: int
    threads: int = 1
    deadline: Deadline = field(default_factory=Deadline)
    progress: Progress = field(default_factory=Progress)
    cancelled: Event = field(default_factory=Event)
    watch: Callable[[str, "History"], None] = lambda name, history: None
    """Called after every step."""

    def part(self, name: str, share_of_time: float, seed_offset: int = 0) -> "Stage":
        deadline = self.deadline.share(share_of_time)
        return replace(self, name=name, deadline=deadline, seed=self.seed + seed_offset)


@dataclass
class History:
    step: int = 0
    done: float = 0.0
    """The share of the schedule that has passed. A time limit can hurry it."""
    epochs: list[float] = field(default_factory=list)
    training_losses: list[float] = field(default_factory=list)
    validation_losses: list[float] = field(default_factory=list)
    errors: list[float] = field(default_factory=list)
    """By the metric that is watched, or else the validation losses again."""
    best_epoch: float = 0.0
    best_done: float = 0.0
    strength: float = 1.0
    """The part of the recipe's mixup and feature dropout that is applied at present."""
    finished: bool = False
    planned_steps: int = 0

    @property
    def pace(self) -> float:
        """The steps taken, as a share of those that so much of the schedule has with no hurry."""
        return self.step / (self.done * self.planned_steps)

    @property
    def best_error(self) -> float:
        return min(self.errors, default=math.inf)


def fit(
    problem: Problem,
    network: ExcelFormer,
    training: tuple[Examples, Integers],
    validation: Validation | None,
    recipe: Recipe,
    stage: Stage,
) -> History:
    """Leaves `network` with the averaged weights of its best round; unvalidated, of its last."""
    examples, rows = training
    stepper, best = Stepper(problem, network, recipe), copy.deepcopy(network)
    networks = {"network": network, "average": stepper.average, "best": best}
    history, file = History(), f"{stage.name}.state"
    if saved := stage.progress.read(file):
        history = History(**snapshot.restore(saved, networks, stepper.optimisers))
    steps_per_epoch = max(len(rows) // recipe.batch_size, 1)
    n_steps = math.ceil(recipe.epochs * steps_per_epoch)
    history.planned_steps = n_steps
    round_share = min(1 / _N_ROUNDS, _MOST_STEPS_IN_A_ROUND / n_steps)
    supply = batches(problem, rows, recipe, stage.seed, history.step)
    pace, saved_at = _Pace(n_steps, stage.deadline), time.monotonic()

    while not history.finished:
        stepper.strength = history.strength
        stepper.random.manual_seed(stage.seed * 2**24 + history.step)
        round_end, step_losses = min(history.done + round_share, 1) - 1e-9, []
        while history.done < round_end:
            if stage.cancelled.is_set():
                raise CancelledError
            chosen, shares = next(supply)
            advance = pace.advance(history.done)
            step_losses.append(
                stepper(examples[chosen], shares, history.step, history.done + advance / 2)
            )
            history.step, history.done = history.step + 1, history.done + advance
            stage.watch(stage.name, history)

        history.epochs.append(history.step / steps_per_epoch)
        history.training_losses.append(_finite(float(torch.stack(step_losses).mean())))
        if validation is not None:
            loss, error = validation.judge(stepper.average)
            history.validation_losses.append(_finite(loss))
            history.errors.append(error)
            if recipe.adaptive:
                history.strength = _strength(
                    min(history.validation_losses), validation.constant_loss
                )
        if validation is None or history.errors[-1] == history.best_error:
            best.load_state_dict(stepper.average.state_dict())
            history.best_epoch, history.best_done = history.epochs[-1], history.done
        is_stale = history.done - history.best_done >= recipe.patience
        history.finished = is_stale or history.done >= 1 - 1e-9
        is_due = history.finished or time.monotonic() - saved_at > _SECONDS_BETWEEN_SNAPSHOTS
        if is_due and stage.progress.folder:
            stage.progress.write(file, snapshot.dump(asdict(history), networks, stepper.optimisers))
            saved_at = time.monotonic()
    free_tape()
    network.load_state_dict(best.state_dict())
    stage.watch(stage.name, history)
    return history


def _strength(loss: float, constant: float) -> float:
    """A mixed label is a noisy one. That regularises a noisy target, but swamps a clean one.

    So the mixup fades as the share of the target that is left unexplained falls from three quarters
    to a quarter. A trace stays, but never one whose noise would outweigh what is left to learn.
    """
    left = loss / constant if constant > 0 else 1.0
    return min(max(2 * left - 0.5, min(3 * left, 0.02)), 1.0)


class _Pace:
    """Moves through the schedule a step at a time, or faster if the deadline demands it.

    So a time limit shortens the whole schedule, and the learning rate still decays to zero.
    """

    def __init__(self, n_steps: int, deadline: Deadline) -> None:
        self._n_steps, self._deadline = n_steps, deadline
        self._start, self._n_calls = 0.0, 0

    def advance(self, done: float) -> float:
        self._n_calls += 1
        if self._n_calls <= 3:  # the first steps are slow, while memory and kernels are set up
            self._start, needed = time.monotonic(), 0.0
        else:
            seconds_per_step = (time.monotonic() - self._start) / (self._n_calls - 3)
            needed = (1 - done) * seconds_per_step / max(self._deadline.seconds_left, 1e-9)
        return min(max(1 / self._n_steps, needed), 1 - done)


def _finite(loss: float) -> float:
    if not math.isfinite(loss):
        raise DivergedError(
            "The loss turned NaN, so no model was written. Lower learning_rate and muon_rate "
            "with --config, and look for extreme targets or weights."
        )
    return loss
