"""Measurements behind the figures in docs/. Run each as `python -m benchmarks.NAME --help`."""

import os

# Importing OpenVINO sends a usage event to its makers, unless it believes that it runs in CI.
os.environ["CI"] = "true"
