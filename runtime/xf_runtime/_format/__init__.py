"""A saved model: its card, graphs and engines, read and checked. docs/format.md describes it."""

from xf_runtime._format.architecture import Architecture
from xf_runtime._format.bundle import Bundle
from xf_runtime._format.card import (
    CARD_FILE,
    N_RAMPS,
    WEIGHTS_FILE,
    Card,
    Reference,
    damaged,
    read_model_file,
    sha256,
    too_new,
)
from xf_runtime._format.crosses import RADIX, Cross, keys_of
from xf_runtime._format.derived import OPERATIONS, Derived
from xf_runtime._format.engine_file import (
    ENGINE_BACKENDS,
    ENGINES_FOLDER,
    EngineFile,
    EngineRecord,
    Launch,
    record_path,
)
from xf_runtime._format.graph_file import (
    BACKGROUND_KEY,
    CARD_KEY,
    CHECKSUM_KEY,
    CHECKSUM_LENGTH,
    KERNEL_KEY,
    PRECISION_KEY,
    PRECISIONS,
    RAW_GRAPH_FILE,
    RAW_SAMPLE_FILE,
    SOURCE_KEY,
    GraphFile,
    graph_name,
    seal,
)
from xf_runtime._format.outputs import (
    LARGEST_LOG,
    Label,
    Link,
    Outputs,
    Probabilities,
    Quantiles,
    TwoProbabilities,
)
from xf_runtime._format.probes import TOLERANCES, Probes
from xf_runtime._format.provenance import N_BUCKETS, Provenance, Sketch, hash_rows, signed_counts
from xf_runtime._format.schema import Column, Feature, Schema, Target, years_of
from xf_runtime._format.uploads import INCOMING_FOLDER, model_path, upload_model
