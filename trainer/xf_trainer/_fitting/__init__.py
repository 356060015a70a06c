"""Optimising networks: the loop, bagging, tuning and distillation."""
