"""Tables in, predictions out: `Predictor`, and what the commands do with one."""

from xf_runtime._scoring.inspection import inspect_model
from xf_runtime._scoring.job import Report, ScoringJob, run_job
from xf_runtime._scoring.options import ScoringOptions, check_keep
from xf_runtime._scoring.predictor import Predictor
