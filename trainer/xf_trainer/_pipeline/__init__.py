"""From loaded rows to the files of a model."""

from xf_trainer._pipeline.training import Trained, train
