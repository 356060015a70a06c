"""Stored weights of each architecture version, folded into plain arrays."""

from xf_export._architectures.checkpoint import (
    LAYER_NORM_EPSILON,
    Checkpoint,
    Head,
    Layer,
    Linear,
    Member,
    Ramps,
    Slots,
    search_tables,
)
from xf_export._architectures.native import kernel_tensors
from xf_export._architectures.versions import fold, read_checkpoint
