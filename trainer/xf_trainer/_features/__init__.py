"""The steps that settle a model's features. `steps.py` lists them in their order."""

from xf_trainer._features.leaks import warn_of_leaks
from xf_trainer._features.rare_levels import usual_unseen_shares
from xf_trainer._features.step import Context, FeatureStep
from xf_trainer._features.steps import FRESH_STEPS, UPDATE_STEPS, apply_feature_steps
