"""Sharing an ensemble's members between the processes of a cluster.

Each process trains as many whole members as all can, which takes no traffic. For each member that
is left over, a team of processes shares its rows, and averages its weights every few steps.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from xf_runtime._base import InputError
from xf_trainer._cluster import Cluster
from xf_trainer._dataset import Split
from xf_trainer._fitting.ensemble import Ensemble, Member
from xf_trainer._fitting.loop import Stage
from xf_trainer._fitting.members import train_places
from xf_trainer._fitting.problem import Problem
from xf_trainer._fitting.tree_guidance import TreeGuidance
from xf_trainer._reading import Reader
from xf_trainer._settings import Deadline, Recipe
from xf_trainer._workspace import Progress

_FEWEST_BATCHES = 8  # in an epoch of each process of a team


@dataclass(frozen=True)
class Order:
    """All that a process needs in order to train its share of the members."""

    problem: Problem
    recipes: Sequence[Recipe]
    splits: Sequence[Split]
    name: str
    seed: int
    seconds_left: float
    identity: dict[str, object]

    def whole(self, cluster: Cluster) -> range:
        """Return the members that this process trains alone."""
        return range(cluster.rank, len(self.splits) // cluster.size * cluster.size, cluster.size)

    def teams(self, cluster: Cluster) -> dict[int, range]:
        """Return the ranks that train each of the other members. Too small a table idles some."""
        n_members, spill = len(self.splits), self.problem.spill
        n_left = n_members % cluster.size
        most = len(self.splits[0][0]) // (_FEWEST_BATCHES * self.recipes[0].batch_size)
        if spill:
            is_filled = spill.sizes[:, 0] >= self.recipes[0].batch_size
            most = len(is_filled) if is_filled.all() else 1
        return {
            n_members - n_left + i: range(i, cluster.size, n_left)[: max(most, 1)]
            for i in range(n_left)
        }


def train_on_cluster(
    cluster: Cluster,
    problem: Problem,
    recipes: Sequence[Recipe],
    splits: Sequence[Split],
    stage: Stage,
) -> Ensemble:
    """On rank 0, give the other processes their order, train a share, and collect the members."""
    identity = json.loads(stage.progress.read("run.json") or "{}")
    facts = stage.name, stage.seed, stage.deadline.seconds_left, identity
    order = Order(problem, recipes, splits, *facts)
    cluster.send(replace(order, problem=problem.without_spilled_rows()))
    members = _train_share(cluster, order, stage)
    return Ensemble.of(problem, [members[i] for i in range(len(splits))])


def serve_orders(
    cluster: Cluster, read: Reader, device: torch.device, threads: int, progress: Progress
) -> None:
    """On any other rank, carry out orders until rank 0 has saved the model."""
    while (order := cluster.receive()) is not None:
        deadline = Deadline.after(order.seconds_left)
        progress.check_identity(order.identity)
        problem = replace(order.problem, positions=order.problem.positions.to(device))
        order = replace(order, problem=problem)
        order = _with_spilled_rows(cluster, order, read, progress.folder and progress.folder.parent)
        _train_share(cluster, order, Stage(order.name, order.seed, threads, deadline, progress))
    progress.discard()


def _with_spilled_rows(cluster: Cluster, order: Order, read: Reader, folder: Path | None) -> Order:
    """Read a large table again, and keep the blocks that this process will train on."""
    teams = [ranks for ranks in order.teams(cluster).values() if cluster.rank in ranks]
    if not (order.problem.spill_plan and order.problem.spill and (teams or order.whole(cluster))):
        return order
    blocks = slice(None)
    if not order.whole(cluster):
        blocks = slice(teams[0].index(cluster.rank), None, len(teams[0]))
    spill = order.problem.spill_plan.write(read, folder, blocks)
    if spill.checksum != order.problem.spill.checksum:
        raise InputError(
            f"Rank {cluster.rank} read other rows than rank 0 did, or in another order. Give every "
            "machine the same files, or a query with ORDER BY."
        )
    return replace(order, problem=replace(order.problem, spill=spill))


def _train_share(cluster: Cluster, order: Order, stage: Stage) -> dict[int, Member]:
    device, whole, teams = (
        order.problem.positions.device,
        order.whole(cluster),
        order.teams(cluster),
    )
    team = cluster.team_among(list(teams.values()), device)
    shared = [place for place, ranks in teams.items() if cluster.rank in ranks]
    work = order.problem, order.recipes, order.splits
    members: dict[int, Member] = {}
    if whole:
        n_turns = -(-len(whole) // stage.threads)
        share = n_turns / (n_turns + max((1 / len(ranks) for ranks in teams.values()), default=0))
        members |= train_places(*work, stage.part(stage.name, share), TreeGuidance(), whole)
    if shared:
        trained = train_places(*work, replace(stage, team=team), TreeGuidance(), shared)
        members |= {} if team.index else trained
    return {i: member for part in cluster.gather(members, device) for i, member in part.items()}
