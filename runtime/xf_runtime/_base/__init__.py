"""What every layer needs: errors, array types, files, threads and limits."""

from xf_runtime._base.arrays import (
    FIRST_LEVEL_CODE,
    MISSING_CODE,
    UNSEEN_CODE,
    Codes,
    Doubles,
    Encoded,
    Flags,
    Floats,
    Integers,
)
from xf_runtime._base.display import format_table, progress_bar, showing_progress
from xf_runtime._base.errors import (
    BackendError,
    DataQualityError,
    ExcelFormerError,
    GpuMemoryError,
    InputError,
    ModelError,
    NoDeviceError,
    ServiceError,
    damaged,
    gpu_failure,
    is_out_of_memory,
    listed,
    printable,
    quoted,
    require_choice,
    require_extra,
    require_version,
    speaking,
    too_new,
)
from xf_runtime._base.forks import fork_gate
from xf_runtime._base.leftovers import registered_cleanup, run_cleanups
from xf_runtime._base.limits import (
    LARGEST_TERM,
    MAX_CELL_BYTES,
    MAX_CLASSES,
    MAX_COLUMNS,
    MAX_EMPTY_CELLS,
    MAX_FEATURES,
    MAX_LEVELS,
    MAX_ROW_BYTES,
    MAX_TARGETS,
    MAX_TITLE_ROWS,
    MAX_TOTAL_LEVELS,
    MAX_VECTOR_LENGTH,
    MIN_TRAINING_ROWS,
    Timeouts,
)
from xf_runtime._base.old_pybind import OldPybind
from xf_runtime._base.places import Database, Place, path_of, place_of
from xf_runtime._base.secrets import redacted, without_secrets
from xf_runtime._base.storage import (
    STANDARD_STREAM,
    atomic_write,
    files_in,
    files_under,
    fingerprint,
    locked,
    open_for_arrow,
    open_stream,
    read_bytes,
    replace_folder,
    require_bucket,
    scratch_folder,
    settle_replacement,
    sync,
    temporary_file,
    unwritable,
    write_bytes,
)
from xf_runtime._base.stores import StorePath, remembering_listings
from xf_runtime._base.threads import background_worker, for_each, overlapped, thread_count
from xf_runtime._base.wording import Option, as_flag, as_keyword, opt, worded
