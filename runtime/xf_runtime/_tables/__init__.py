"""Files and dataframes in, Arrow batches out, and back again."""

from xf_runtime._tables.batch import (
    Batch,
    ReadOptions,
    Request,
    Source,
    rows_per_batch,
    split_table,
)
from xf_runtime._tables.databases import DatabaseTable
from xf_runtime._tables.files import read_files
from xf_runtime._tables.finding import find_files
from xf_runtime._tables.formulas import Formulas
from xf_runtime._tables.header import find_column, select_columns, tidy_name
from xf_runtime._tables.memory import (
    TABLE_NAME,
    is_records,
    named_columns,
    pieces_of,
    to_column,
    to_table,
)
from xf_runtime._tables.objects import MIXED, as_shown
from xf_runtime._tables.pandas_types import has_pandas_type, pandas_types_as_text, stored_index
from xf_runtime._tables.writers import Write, open_output, output_format
