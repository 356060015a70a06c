"""Optimising networks: the loop, bagging, tuning and distillation."""

from xf_trainer._fitting.distillation import Distillation
from xf_trainer._fitting.ensemble import Ensemble
from xf_trainer._fitting.loop import DivergedError, History, Stage
from xf_trainer._fitting.members import Plan, train_ensemble, train_members
from xf_trainer._fitting.problem import Problem
from xf_trainer._fitting.sharing import serve_orders, train_on_cluster
from xf_trainer._fitting.teacher import Teach, fit_teacher, make_teacher
from xf_trainer._fitting.threads import on_one_thread
from xf_trainer._fitting.tree_guidance import TreeGuidance, can_learn_from_trees, fit_trees
from xf_trainer._fitting.watcher import watching
