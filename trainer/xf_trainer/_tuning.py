"""The paper's two stages of search (its Table 3): the mixup first, then everything."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, FloatDistribution, IntDistribution
from optuna.distributions import CategoricalDistribution as Choice
from optuna.trial import TrialState

from xf_runtime._format import HEAD_WIDTH
from xf_trainer._dataset import Split
from xf_trainer._fitting import (
    DivergedError,
    History,
    Plan,
    Problem,
    Stage,
    TreeGuidance,
    can_learn_from_trees,
    train_members,
    watching,
)
from xf_trainer._settings import SCALINGS, Recipe, Settings, all_changes

logger = logging.getLogger(__name__)

Space = dict[str, BaseDistribution]

_FILE = "trials.state"
_N_CHECKS = 10  # points of the schedule at which a trial is compared with the earlier ones
_N_RANDOM_TRIALS = 5

_MIX: Space = {"mix": Choice(("hidden", "swap")), "mix_alpha": FloatDistribution(0.1, 3)}
_PAPER: Space = {
    "n_layers": IntDistribution(2, 5),
    "d_model": Choice((64, 128, 256)),
    "n_heads": Choice((4, 8, 16, 32)),
    "residual_dropout": FloatDistribution(0, 0.5),
    "learning_rate": FloatDistribution(3e-5, 1e-3, log=True),
    "weight_decay": FloatDistribution(1e-6, 1e-3, log=True),
}
_OTHER_PRESETS: Space = {
    "n_leading": Choice((0, 4, 8)),
    "n_layers": IntDistribution(1, 3),
    "n_blocks": IntDistribution(1, 3),
    "d_hidden": Choice((64, 128, 256)),
    "d_model": Choice((32, 64)),
    "scaling": Choice(SCALINGS),
    "adaptive": Choice((False, True)),
    "tree_share": Choice((0.0, 0.5)),
    "feature_dropout": FloatDistribution(0, 0.3),
    "lookup": FloatDistribution(0.02, 2, log=True),
    "learning_rate": FloatDistribution(1e-3, 1e-2, log=True),
    "muon_rate": FloatDistribution(3e-3, 3e-2, log=True),
    "weight_decay": FloatDistribution(1e-2, 1, log=True),
}


@dataclass(frozen=True)
class Trial:
    values: dict[str, Any]
    """The value in this trial of every setting that the search may change."""
    checks: list[float]
    """The best validation error so far, at each point where the trial could be pruned."""
    loss: float | None
    """The best validation error, or None if the trial was pruned or diverged."""


@contextmanager
def _quiet_optuna() -> Iterator[None]:
    previous = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(previous)


@_quiet_optuna()
def tune(
    problem: Problem, recipe: Recipe, split: Split, settings: Settings, stage: Stage
) -> Recipe:
    """Return the recipe with the lowest validation error. The first trial is `recipe` itself."""
    mix, full = _spaces(settings)
    if not can_learn_from_trees(problem):
        full.pop("tree_share", None)
    n_mix_trials = settings.trials if settings.tune == "mix" else -(-settings.trials // 3)
    trials = [Trial(**fields) for fields in json.loads(stage.progress.read(_FILE) or "[]")]
    # The wider search starts from the portfolio, for up to half of its trials.
    starts = [each for each in all_changes(recipe, settings)[1:] if each.keys() <= full.keys()]
    starts = starts[: (settings.trials - n_mix_trials) // 2]
    base = replace(recipe, refit=False)
    seconds = 0.0  # that the last trial took
    while len(trials) < settings.trials and (not trials or stage.deadline.seconds_left > seconds):
        space = mix if len(trials) < n_mix_trials else full
        study = _study(trials, space, seed=stage.seed + len(trials))
        asked = study.ask(space)
        values = {name: getattr(recipe, name) for name in full}
        if space is not mix and (turn := len(trials) - n_mix_trials) < len(starts):
            values |= starts[turn]
        elif trials:
            values |= _best(trials).values | asked.params
        # Under a time limit, every trial is cut short alike, so that they can be compared.
        share = 1 / min(settings.trials - len(trials), max(8 - len(trials), 1))
        part = stage.part(f"trial-{len(trials) + 1}", share)
        allowed = part.deadline.seconds_left
        trials.append(_run(problem, _apply(base, values, settings), split, values, asked, part))
        seconds = allowed - part.deadline.seconds_left if settings.time_limit else 0.0
        stage.progress.write(_FILE, json.dumps([vars(trial) for trial in trials]).encode())
        _log(trials, settings.trials, space)
    return _apply(recipe, _best(trials).values, settings)


def _spaces(settings: Settings) -> tuple[Space, Space]:
    """Return the search space of each of the two stages, without the settings the user has set."""
    is_paper = settings.preset == "paper"
    mix = _MIX if is_paper else _MIX | {"mix_share": FloatDistribution(0, 1)}
    full = mix | (_PAPER if is_paper else _OTHER_PRESETS) if settings.tune == "full" else mix
    fixed = set(settings.recipe)
    if "n_heads" in fixed or settings.preset == "fast":
        fixed.add("d_model")
    if not settings.recipe.get("lookup", 1):  # only looked-up embeddings can take another scaling
        fixed.add("scaling")
    if settings.recipe.get("head") == "paper":  # the paper's head has neither setting
        fixed |= {"n_blocks", "d_hidden"}
    if "d_model" in fixed:
        fixed.add("n_heads")
    mix, full = ({k: v for k, v in space.items() if k not in fixed} for space in (mix, full))
    return mix, full


def _apply(recipe: Recipe, values: dict[str, Any], settings: Settings) -> Recipe:
    if "d_model" in values and settings.preset != "paper":
        values = values | {"n_heads": values["d_model"] // HEAD_WIDTH}
    return replace(recipe, **values)


def _best(trials: list[Trial]) -> Trial:
    return min(trials, key=lambda trial: (trial.loss is None, trial.loss))


def _study(trials: list[Trial], space: Space, seed: int) -> optuna.Study:
    """Build a study from the trials so far, so that a resumed search makes the same choices."""
    study = optuna.create_study(
        sampler=optuna.samplers.TPESampler(n_startup_trials=_N_RANDOM_TRIALS, seed=seed % 2**32),
        pruner=optuna.pruners.MedianPruner(n_startup_trials=3, n_warmup_steps=_N_CHECKS // 2 - 1),
    )
    for trial in trials:
        inside = {name: space[name] for name in space if _contains(space[name], trial.values[name])}
        study.add_trial(
            optuna.trial.create_trial(
                state=TrialState.PRUNED if trial.loss is None else TrialState.COMPLETE,
                value=trial.loss,
                params={name: trial.values[name] for name in inside},
                distributions=inside,
                intermediate_values=dict(enumerate(trial.checks)),
            )
        )
    return study


def _contains(distribution: Any, value: Any) -> bool:
    if isinstance(distribution, Choice):
        return value in distribution.choices
    return bool(distribution.low <= value <= distribution.high)


def _run(
    problem: Problem,
    recipe: Recipe,
    split: Split,
    values: dict[str, Any],
    asked: optuna.Trial,
    stage: Stage,
) -> Trial:
    checks: list[float] = []

    def watch(name: str, history: History) -> None:
        show(name, history)
        while history.validation_losses and history.done > (len(checks) + 1.5) / _N_CHECKS:
            asked.report(history.best_error, len(checks))
            checks.append(history.best_error)
            if asked.should_prune():
                raise optuna.TrialPruned

    try:
        with watching(f"Trial {asked.number + 1}", {stage.name: 1}) as show:
            plan = Plan(recipe, split, replace(stage, watch=watch), curriculum=TreeGuidance())
            (member,) = train_members(problem, plan)
    except optuna.TrialPruned:
        return Trial(values, checks, None)
    except DivergedError:
        if asked.number == 0:
            raise
        return Trial(values, checks, None)
    return Trial(values, checks, member.history.best_error)


def _log(trials: list[Trial], n_trials: int, space: Space) -> None:
    last = trials[-1]
    values = (
        f"{k} {v:.3g}" if isinstance(v, float) else f"{k} {v}"
        for k, v in last.values.items()
        if k in space
    )
    outcome = "pruned" if last.loss is None else f"error {last.loss:.4f}"
    mark = " (best so far)" if last is _best(trials) else ""
    logger.info("Trial %d of %d: %s%s; %s", len(trials), n_trials, outcome, mark, ", ".join(values))
