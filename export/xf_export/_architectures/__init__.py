"""Stored weights, folded into plain arrays."""

from xf_export._architectures.checkpoint import (
    Block,
    Checkpoint,
    Head,
    Layer,
    Linear,
    Member,
    Ramps,
    Slots,
    search_tables,
)
from xf_export._architectures.folding import fold, read_checkpoint
from xf_export._architectures.native import kernel_tensors
