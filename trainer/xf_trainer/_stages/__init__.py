"""The stages of a run: split, select, fit, calibrate, measure and package. Each returns a value."""

from xf_trainer._stages.account import log_columns, log_results, log_speeds
from xf_trainer._stages.calibrate import calibrate_members
from xf_trainer._stages.fit import fit_members
from xf_trainer._stages.measure import check_pace, measure_model
from xf_trainer._stages.package import (
    first_member,
    make_card,
    make_graph,
    package_model,
    predictor_for,
    rescuing,
)
from xf_trainer._stages.select import select_layout
from xf_trainer._stages.setup import Fitted, Layout, Setup
from xf_trainer._stages.split import make_layout, make_problem
