"""Training a network: rounds of steps, each followed by validation, until it stops gaining."""

import copy
import math
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from dataclasses import asdict, dataclass, field, replace
from threading import Event

from xf_runtime._base import InputError, opt
from xf_trainer._cluster import Team
from xf_trainer._fitting import snapshot
from xf_trainer._fitting.feeds import Feed
from xf_trainer._fitting.kernel_step import KernelStepper
from xf_trainer._fitting.problem import Problem
from xf_trainer._fitting.step import Step, Stepper
from xf_trainer._fitting.torch_step import TorchStepper
from xf_trainer._fitting.validation import Validation
from xf_trainer._model import ExcelFormer, uses_kernel
from xf_trainer._settings import Deadline, Recipe
from xf_trainer._workspace import Progress

_N_ROUNDS = 25
_NEARLY = 0.01  # of a loss
_MAX_STEPS_IN_A_ROUND = 500
_SECONDS_BETWEEN_SNAPSHOTS = 2.0
_STEPS_BETWEEN_AVERAGES = 16  # of a team's weights


class DivergedError(InputError):
    pass


@dataclass(frozen=True)
class Stage:
    """The name, seed, resources and callbacks of a stage of training."""

    name: str
    seed: int
    threads: int = 1
    deadline: Deadline = field(default_factory=Deadline)
    progress: Progress = field(default_factory=Progress)
    cancelled: Event = field(default_factory=Event)
    watch: Callable[[str, "History"], None] = lambda name, history: None
    """A function that is called after every step, with the run's name and history."""
    team: Team = field(default_factory=Team)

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
    """The error by the watched metric in each round, or the validation loss if there is none."""
    best_epoch: float = 0.0
    best_done: float = 0.0
    strength: float = 1.0
    """The part of the recipe's mixup and feature dropout that is applied at present."""
    finished: bool = False
    planned_steps: int = 0
    seconds_per_step: float = 0.0

    @property
    def pace(self) -> float:
        """The steps taken, as a share of those planned for the schedule up to this point."""
        return self.step / (self.done * self.planned_steps)

    @property
    def best_error(self) -> float:
        return min(self.errors, default=math.inf)

    @property
    def first_good_epoch(self) -> float:
        """The first epoch whose validation loss was nearly as low as that of the best round."""
        rounds = list(zip(self.epochs, self.validation_losses, strict=True))
        best = min(rounds, key=lambda each: abs(each[0] - self.best_epoch))[1]
        return next(epoch for epoch, loss in rounds if loss <= best + _NEARLY * abs(best))


class Run:
    """One network's training, which `fit` takes a step at a time.

    The network ends with the averaged weights of its best round, or of its last with no validation.
    """

    def __init__(
        self,
        problem: Problem,
        network: ExcelFormer,
        feed: Feed,
        validation: Validation | None,
        recipe: Recipe,
        stage: Stage,
    ) -> None:
        self._validation, self._recipe, self._stage = validation, recipe, stage
        best = copy.deepcopy(network)
        kind = KernelStepper if uses_kernel(network) else TorchStepper
        self.stepper: Stepper = kind(problem, network, recipe, feed, stage.seed)
        self._networks = {"network": network, "average": self.stepper.average, "best": best}
        self._weights = list(network.parameters())
        self.history = History()
        self._file = f"{stage.name}.state"
        if saved := stage.team.from_first(stage.progress.read(self._file)):
            self.history = History(**snapshot.restore(saved, self._networks, self.stepper.state))
        self._steps_per_epoch = feed.steps_per_epoch(self.stepper.batch_size)
        self.history.planned_steps = n_steps = math.ceil(recipe.epochs * self._steps_per_epoch)
        self._pace = _Pace(n_steps, stage.deadline)
        self._saved_at = time.monotonic()
        self._round_end = -1.0
        self._advance = 0.0

    def begin_step(self) -> Step:
        history = self.history
        if self._stage.cancelled.is_set():
            raise CancelledError
        advance, team = self._pace.advance(history.done), self._stage.team
        if team.size == 1 or not self._advance or history.step % _STEPS_BETWEEN_AVERAGES == 0:
            team.average(self._weights)
            (self._advance,) = team.means(advance)
        self._advance = min(self._advance, 1 - history.done)
        if history.done >= self._round_end:
            # A hurried run has as many steps in a round, or validation would take all its time.
            share = min(1 / _N_ROUNDS, _MAX_STEPS_IN_A_ROUND * self._advance)
            self._round_end = min(history.done + share, 1) - 1e-9
            self.stepper.start_round(history.step, history.strength)
        return Step(history.step, history.done + self._advance / 2)

    def end_step(self) -> None:
        history = self.history
        history.step += 1
        history.done += self._advance
        self._stage.watch(self._stage.name, history)
        if history.done >= self._round_end:
            self._end_round()
            self._save_if_due()

    def finish(self) -> History:
        self._networks["network"].load_state_dict(self._networks["best"].state_dict())
        self._stage.watch(self._stage.name, self.history)
        return self.history

    def _end_round(self) -> None:
        history, validation, average = self.history, self._validation, self.stepper.average
        history.seconds_per_step = self._pace.seconds_per_step
        history.epochs.append(history.step / self._steps_per_epoch)
        team = self._stage.team
        team.average([*self._weights, *average.parameters()])
        history.training_losses.append(_finite(*team.means(self.stepper.round_loss())))
        if validation is not None:
            loss, error = team.means(*validation.evaluate(average))
            history.validation_losses.append(_finite(loss))
            history.errors.append(error)
            if self._recipe.adaptive:
                history.strength = _strength(
                    min(history.validation_losses), validation.constant_loss
                )
        stops_early = validation is not None and self._recipe.early_stopping
        if not stops_early or history.errors[-1] == history.best_error:
            self._networks["best"].load_state_dict(average.state_dict())
            history.best_epoch, history.best_done = history.epochs[-1], history.done
        is_stale = history.done - history.best_done >= self._recipe.patience
        history.finished = is_stale or history.done >= 1 - 1e-9

    def _save_if_due(self) -> None:
        progress = self._stage.progress
        seconds = time.monotonic() - self._saved_at
        is_due = self.history.finished or seconds > _SECONDS_BETWEEN_SNAPSHOTS
        if progress.folder and is_due and self._stage.team.index == 0:
            state = snapshot.dump(asdict(self.history), self._networks, self.stepper.state)
            progress.write(self._file, state)
            self._saved_at = time.monotonic()


def fit(*runs: Run) -> list[History]:
    """Train networks of one shape to their ends, in step with each other."""
    while active := [run for run in runs if not run.history.finished]:
        steppers = [run.stepper for run in active]
        steppers[0].take_steps(steppers, [run.begin_step() for run in active])
        for run in active:
            run.end_step()
    return [run.finish() for run in runs]


def _strength(loss: float, constant: float) -> float:
    """Return the share of the recipe's mixup and dropout to apply, given the validation loss.

    A mixed label is a noisy one, which regularises a noisy target but swamps a clean one. So the
    mixup fades as the unexplained share of the target falls from three quarters to a quarter. A
    trace stays, but never so much that its noise would outweigh what is left to learn.
    """
    unexplained = loss / constant if constant > 0 else 1.0
    return min(max(2 * unexplained - 0.5, min(3 * unexplained, 0.02)), 1.0)


class _Pace:
    """A clock that advances the schedule a step at a time, or faster if the deadline demands it.

    So a time limit shortens the whole schedule, and the learning rate still decays to zero.
    """

    def __init__(self, n_steps: int, deadline: Deadline) -> None:
        self._n_steps, self._deadline = n_steps, deadline
        self._start, self._n_calls = 0.0, 0
        self.seconds_per_step = 0.0

    def advance(self, done: float) -> float:
        self._n_calls += 1
        if self._n_calls <= 3:  # the first steps are slow, while memory and kernels are set up
            self._start = time.monotonic()
            needed = 0.0
        else:
            self.seconds_per_step = (time.monotonic() - self._start) / (self._n_calls - 3)
            needed = (1 - done) * self.seconds_per_step / max(self._deadline.seconds_left, 1e-9)
        return min(max(1 / self._n_steps, needed), 1 - done)


def _finite(loss: float) -> float:
    if not math.isfinite(loss):
        raise DivergedError(
            "The loss turned NaN, so no model was written. Lower learning_rate and muon_rate with "
            f"{opt.config}, and look for extreme targets or weights."
        )
    return loss
