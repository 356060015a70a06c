"""Queries in and tables of results out, through ADBC."""

from xf_runtime._tables.databases.connection import read
from xf_runtime._tables.databases.dialect import identifier
from xf_runtime._tables.databases.table import DatabaseTable
