"""The kinds of run, each a short function over the same stages."""

from xf_trainer._plans.distil import distillation_plan
from xf_trainer._plans.fresh import train_fresh
from xf_trainer._plans.update import train_update
