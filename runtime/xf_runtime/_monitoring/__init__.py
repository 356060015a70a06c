"""Counts, drift and metrics over the rows that are scored."""

from xf_runtime._monitoring.bootstrap import Bootstrap, Estimate, Judged, describe_estimate
from xf_runtime._monitoring.decisions import Decisions
from xf_runtime._monitoring.drift import count_predictions, fit_reference, psi
from xf_runtime._monitoring.evaluation import Evaluation
from xf_runtime._monitoring.findings import COUNTS
from xf_runtime._monitoring.metrics import (
    HIGHER_IS_BETTER,
    LOWER_IS_BETTER,
    ONE_CLASS_METRICS,
    Measures,
    Metrics,
    as_error,
    describe_metrics,
    format_number,
    main_metrics,
    metric_title,
)
from xf_runtime._monitoring.monitor import Monitor
from xf_runtime._monitoring.thresholds import threshold_table
from xf_runtime._monitoring.totals import Totals, is_sum
