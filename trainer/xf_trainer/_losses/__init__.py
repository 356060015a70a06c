"""The losses that a network can be trained on. `_settings/losses.py` lists them."""

from xf_trainer._losses.loss import Loss, fit_loss
from xf_trainer._losses.values import effective_count
