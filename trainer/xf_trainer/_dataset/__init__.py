"""Encoded rows with their targets, and their splits, bins and statistics."""

from xf_trainer._dataset.binning import binned, quantile_bins, quantile_cuts
from xf_trainer._dataset.dataset import Dataset, drawn_by_weight
from xf_trainer._dataset.glm import (
    fit_glm,
    is_additive,
    offset_deviance,
    standard_error,
    with_offsets,
    without_offsets,
)
from xf_trainer._dataset.importance import importance_sample
from xf_trainer._dataset.scaling import Scaling
from xf_trainer._dataset.spill import N_SPILL_FOLDS, Spill, SpillWriter
from xf_trainer._dataset.splitter import Folds, Split, Splitter, fold_sources
from xf_trainer._dataset.statistics import (
    FEW_CODES,
    Halves,
    LevelTables,
    TargetEncoding,
    embedding_rows,
)
