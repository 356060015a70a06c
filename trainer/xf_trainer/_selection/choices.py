"""What trials choose for one table: the head, the shrinkage, and the members' recipes."""

import logging
import math
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from xf_trainer._dataset import Split
from xf_trainer._fitting import Problem, Stage, can_learn_from_trees, fit_trees
from xf_trainer._selection.evidence import Evidence, allot
from xf_trainer._selection.trials import TRIAL_LENGTH, Outcome, run_trials
from xf_trainer._settings import (
    FROM_TREES,
    HEADS,
    Changes,
    Recipe,
    Settings,
    Shape,
    all_changes,
    allowed,
    choose_recipe,
    usual_changes,
    wider_head,
)

logger = logging.getLogger(__name__)

_EARLY, _LATE = 0.2, 0.8  # shares of a trial's schedule, for its best round
_SHORTENED = 0.6
_ROWS_TO_JUDGE = 3_000
_TRIAL_PATIENCE = 0.7  # long enough to reach the last round, unless a trial overfits at once


@dataclass(frozen=True)
class Choice:
    recipe: Recipe
    changes: list[Changes]
    """The members' changes to the recipe, which they take in turn."""


@dataclass(frozen=True)
class Chooser:
    problem: Problem
    settings: Settings
    shape: Shape
    splits: list[Split]
    """Splits of the training rows, so that the validation rows take no part."""
    stage: Stage

    def by_one_trial(self, recipe: Recipe) -> Choice:
        """Choose for `default`, from how one network learns and how boosted trees compare."""
        evidence, (trial,) = run_trials(self.problem, [recipe], self.splits[0], self.stage)
        if trial.best_done <= _EARLY:  # it overfits, so shorter and slower runs lose nothing
            gentler = {
                "epochs": round(max(_SHORTENED * recipe.epochs, 1), 1),
                "muon_rate": recipe.muon_rate / 2,
            }
            recipe = replace(recipe, **allowed(gentler, self.settings))
        elif trial.best_done >= _LATE:
            recipe = self._with({"d_hidden": wider_head(recipe, self.shape)})
        changes = usual_changes(recipe, self.settings) * 2
        if allowed(FROM_TREES, self.settings) and self._trees_help(evidence, trial):
            logger.info("Boosted trees help on held-out rows, so they guide half the networks.")
            changes[1::2] = [each | FROM_TREES for each in changes[1::2]]
        return Choice(recipe, changes)

    def _trees_help(self, evidence: Evidence, trial: Outcome) -> bool:
        """Return whether trees deserve about half of a blend with the trial's network."""
        problem, rows = self.problem, evidence.rows
        predict = can_learn_from_trees(problem) and fit_trees(
            problem, self.splits[0][0], self.stage.seed
        )
        if not predict:
            return False
        of_network = problem.loss.outputs(evidence.calibrated(trial.best_logits))
        gap = predict(problem.dataset.rows[rows]) - of_network
        with_little, with_half = (
            problem.loss.mean_loss(problem.dataset, rows, of_network + share * gap)
            for share in (0.2, 0.5)
        )
        return with_half < with_little

    def from_portfolio(self) -> Choice:
        """Choose for `best`: first the head, and then each recipe's share of the members."""
        n_splits = min(math.ceil(_ROWS_TO_JUDGE / len(self.splits[0][1])), len(self.splits))
        recipe = self._best_head(self.stage.part("heads", 1 / (1 + 2 * n_splits)))
        changes = all_changes(recipe, self.settings)
        if not can_learn_from_trees(self.problem):
            changes = [each for each in changes if each != FROM_TREES]
        rows = np.zeros(0, np.int64)
        outcomes: list[Outcome] = []
        for i, split in enumerate(self.splits[:n_splits]):
            recipes = [replace(recipe, patience=_TRIAL_PATIENCE, **each) for each in changes]
            stage = self.stage.part(f"portfolio{i + 1}", 1 / (n_splits - i), seed_offset=100 * i)
            evidence, found = run_trials(self.problem, recipes, split, stage)
            rows = np.append(rows, evidence.rows)
            outcomes = [a.joined(b) for a, b in zip(outcomes, found, strict=True)] if i else found
            evidence = Evidence(self.problem, rows)
            is_kept = evidence.keeping_up([outcome.best_logits for outcome in outcomes])
            if i + 1 < n_splits:  # those that trail are not tried on further splits
                changes = list(compress(changes, is_kept))
                outcomes = list(compress(outcomes, is_kept))

        candidates = [
            (c, outcome.best_logits) for c, outcome in zip(changes, outcomes, strict=True)
        ]
        to_the_end = {"early_stopping": False, "epochs": max(TRIAL_LENGTH * recipe.epochs, 0.001)}
        if allowed(to_the_end, self.settings) == to_the_end:
            pairs = zip(changes, outcomes, strict=True)
            candidates += [(c | to_the_end, o.last_logits) for c, o in pairs if o.is_complete]
        prior = np.pad(is_kept, (0, len(candidates) - len(is_kept))).astype(np.float64)
        shares = evidence.weights([logits for _, logits in candidates], prior)
        chosen = [candidates[i][0] for i in allot(shares, recipe.n_networks)]
        logger.info(
            "Trials chose a head of width %d, and %d recipe(s). Trees guide %d of the networks.",
            recipe.d_hidden,
            len(set(map(repr, chosen))),
            sum("tree_share" in each for each in chosen),
        )
        return Choice(recipe, chosen)

    def _best_head(self, stage: Stage) -> Recipe:
        """Return the usual recipe, unless another head is clearly better on held-out rows."""
        recipes = list(dict.fromkeys([self._with({}), *map(self._with, HEADS)]))
        if len(recipes) == 1:
            return recipes[0]
        evidence, outcomes = run_trials(self.problem, recipes, self.splits[0], stage)
        usual = outcomes[0].best_logits
        advantages = [evidence.advantage(outcome.best_logits, usual) for outcome in outcomes[1:]]
        return recipes[int(np.argmax([1.0, *advantages]))]

    def _with(self, changes: Changes) -> Recipe:
        """Return the preset's recipe, sized around changes that the user's settings overrule."""
        given = changes | dict(self.settings.recipe)
        return choose_recipe(replace(self.settings, recipe=given), self.shape)
