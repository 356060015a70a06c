"""Tables in, predictions out: `Predictor`, and what the commands do with one."""

from xf_runtime._scoring.background import make_background
from xf_runtime._scoring.doctor import diagnose
from xf_runtime._scoring.evaluating import EvaluationJob, run_evaluation
from xf_runtime._scoring.explaining import Explainer, ExplainOptions
from xf_runtime._scoring.gates import Gates, GivenLimits, Report
from xf_runtime._scoring.inspection import inspect_model
from xf_runtime._scoring.job import ScoringJob, run_job
from xf_runtime._scoring.options import (
    TEXT_OPTIONS,
    ScoringOptions,
    check_keep,
    result_arrays,
    result_fields,
)
from xf_runtime._scoring.predictor import Predictor
