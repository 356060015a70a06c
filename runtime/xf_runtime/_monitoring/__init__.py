"""Counts, drift and metrics over the rows that are scored."""

from xf_runtime._monitoring.bootstrap import (
    Bootstrap,
    BootstrapMetrics,
    Estimate,
    describe_estimate,
)
from xf_runtime._monitoring.drift import count_predictions, fit_reference
from xf_runtime._monitoring.evaluation import Evaluation
from xf_runtime._monitoring.monitor import Monitor
from xf_runtime._monitoring.totals import Totals, is_sum
