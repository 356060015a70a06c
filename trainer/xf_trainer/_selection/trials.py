"""Trial networks, which train and are judged inside the training rows, and are then discarded."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from xf_trainer._dataset import Split
from xf_trainer._fitting import Problem, Stage, TreeGuidance, train_ensemble
from xf_trainer._selection.evidence import Evidence
from xf_trainer._settings import Recipe

TRIAL_LENGTH = 0.5  # of a member's epochs


class _Trying(TreeGuidance):
    title = "Trying"


@dataclass(frozen=True)
class Outcome:
    best_logits: Tensor
    last_logits: Tensor
    """The held-out rows' logits at the best round, and at the last."""
    best_done: float
    """The share of the schedule after which it stopped gaining."""
    is_complete: bool
    """Whether it ran to the end of its schedule."""

    def joined(self, other: "Outcome") -> "Outcome":
        """Return the outcome on the rows of both, which are trials of one recipe."""
        return Outcome(
            torch.cat([self.best_logits, other.best_logits]),
            torch.cat([self.last_logits, other.last_logits]),
            max(self.best_done, other.best_done),
            self.is_complete and other.is_complete,
        )


def run_trials(
    problem: Problem, recipes: Sequence[Recipe], split: Split, stage: Stage
) -> tuple[Evidence, list[Outcome]]:
    """Train a short network for each recipe."""
    short = [replace(r, epochs=max(TRIAL_LENGTH * r.epochs, 0.001), refit=False) for r in recipes]
    members = train_ensemble(problem, short, [split] * len(short), stage, _Trying()).members
    is_known = problem.has_known_class(split)
    outcomes = [
        Outcome(
            member.logits.cpu()[torch.from_numpy(is_known)],
            member.last_logits.cpu()[torch.from_numpy(is_known)],
            member.history.best_done,
            member.history.done > 0.999,
        )
        for member in members
    ]
    return Evidence(problem, split[1][is_known]), outcomes
