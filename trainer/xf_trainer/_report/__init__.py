"""`report.html`: what was found in training, and how it is shown."""

from xf_trainer._report.findings import HISTORY_KEYS, Findings, Predict, collect_findings
from xf_trainer._report.page import render
