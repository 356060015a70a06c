"""Connecting to a database, and telling its refusals from its outages."""

import importlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from xf_runtime._base import Database, InputError, ServiceError, redacted, require_extra
from xf_runtime._tables.batch import Batch, ReadOptions, Request, Source
from xf_runtime._tables.databases.dialect import Dialect, Purpose
from xf_runtime._tables.databases.postgresql import PostgreSQL
from xf_runtime._tables.databases.sqlite import SQLite

DIALECTS: dict[str, Dialect] = {"postgresql": PostgreSQL(), "sqlite": SQLite()}
_OUR_STATEMENT = re.compile(
    r"(?i) query(?: was)?: (?:CREATE|INSERT|COPY|WITH excelformer).*"
    r"|Failed to execute query '.*': ?(?=ERROR)"
)


@contextmanager
def connected(database: Database, purpose: Purpose) -> Iterator[Any]:
    """Yield a cursor. A transaction that the block leaves open is rolled back."""
    dialect = DIALECTS[database.kind]
    driver = f"adbc_driver_{database.kind}"
    require_extra(database.kind, driver, purpose=f"Using {database}")
    connect = importlib.import_module(f"{driver}.dbapi").connect
    failure = f"{database} cannot be {'read' if purpose == 'read' else 'written'}"
    with (
        translating_errors(database, failure),
        connect(dialect.uri(database, purpose), autocommit=True) as connection,
        connection.cursor() as cursor,
    ):
        dialect.start(cursor)
        yield cursor


@contextmanager
def translating_errors(database: Database, failure: str) -> Iterator[None]:
    """Turn the driver's errors into ours, with `failure` before the driver's words."""
    from adbc_driver_manager import Error

    try:
        yield
    except MemoryError:
        raise
    except (Error, OSError, pa.ArrowException) as error:
        kind = ServiceError if DIALECTS[database.kind].is_outage(error) else InputError
        cause = _OUR_STATEMENT.sub("", redacted(error, database.uri))
        raise kind(f"{failure}: {cause}") from None


def read(
    database: Database, source: Source, request: Request, options: ReadOptions
) -> Iterator[Batch]:
    with connected(database, "read") as cursor:
        yield from DIALECTS[database.kind].read(cursor, str(options.query), source, request)
