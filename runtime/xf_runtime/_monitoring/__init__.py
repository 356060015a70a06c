"""Counts, drift and metrics over the rows that are scored."""

from xf_runtime._monitoring.drift import fit_reference
from xf_runtime._monitoring.metrics import Evaluation, Metrics, describe_metrics, format_number
from xf_runtime._monitoring.monitor import COUNTS, Monitor
from xf_runtime._monitoring.totals import Totals, is_sum
