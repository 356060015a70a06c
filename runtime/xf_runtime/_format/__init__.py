"""A saved model: its card, graphs and engines, read and checked. docs/format.md describes it."""

from xf_runtime._format.architecture import Architecture
from xf_runtime._format.bundle import Bundle
from xf_runtime._format.card import (
    CARD_FILE,
    WEIGHTS_FILE,
    Card,
    Reference,
    read_model_file,
    sha256,
)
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
from xf_runtime._format.network import (
    HEAD_WIDTH,
    LARGEST_LOG,
    LAYER_NORM_EPSILON,
    N_KNOTS,
    N_RAMPS,
    network_sizes,
    target_links,
)
from xf_runtime._format.probes import TOLERANCES, Probes
from xf_runtime._format.provenance import (
    N_BUCKETS,
    Hashes,
    NetworkSettings,
    Provenance,
    Sketch,
    hash_rows,
    signed_counts,
)
from xf_runtime._format.uploads import model_path, upload_model
