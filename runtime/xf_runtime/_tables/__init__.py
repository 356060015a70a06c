"""Files and dataframes in, Arrow batches out, and back again."""

from xf_runtime._tables.batch import Batch, ReadOptions, Request, Source, split_table
from xf_runtime._tables.files import find_files, read_files
from xf_runtime._tables.header import find_column, select_columns, tidy_name
from xf_runtime._tables.memory import TABLE_NAME, named_columns, to_column, to_table
from xf_runtime._tables.writers import open_output, output_format
