"""A whole store as JSON lines, to move it to another database or to back it up.

The first line names the format and the schema. Each table is a line with its name and columns, then a list
per row. The last line counts the rows, so that a dump which was cut short cannot pass for a whole one.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from sqlalchemy import URL, Connection, DateTime, MetaData, Table, create_engine, func, select
from sqlalchemy.exc import DataError, DBAPIError, IntegrityError, StatementError

from tilewright.analytical.errors import InputError
from tilewright.storage.database import VERSION_TABLE, Database, newest_revision, revisions, upgrade
from tilewright.storage.documents import in_utc
from tilewright.storage.jobs.tables import workers
from tilewright.storage.tables import metadata, misses

_FORMAT = "tilewright-dump"
_ROWS_AT_ONCE = 2000
# Workers belong to the store that they are connected to.
_TABLES = {table.name: table for table in metadata.sorted_tables if table is not workers}


def dump(database: Database, counts: dict[str, int] | None = None) -> Iterator[str]:
    """Yield the lines of a dump, without their ends. They show the store as it was at one moment.

    `counts` gets the number of rows of each table.
    """
    encode = json.JSONEncoder(separators=(",", ":"), default=lambda time: in_utc(time).isoformat()).encode
    yield encode({"format": _FORMAT, "schema": newest_revision()})
    counts = {} if counts is None else counts
    counts.update(dict.fromkeys(_TABLES, 0))
    with database.snapshot() as connection:
        for name, table in _TABLES.items():
            yield encode({"table": name, "columns": table.c.keys()})
            query = select(table).order_by(*table.primary_key).execution_options(yield_per=_ROWS_AT_ONCE)
            for row in connection.execute(query):
                counts[name] += 1
                yield encode(tuple(row))
    yield encode({"rows": counts})


def load(database: Database, lines: Iterable[bytes]) -> dict[str, int]:
    """Fill an empty store, wholly or not at all, and count the rows of each table. Raises `InputError`."""
    lines = (line for line in lines if line.strip())
    if (schema := _schema(next(lines, b""))) != newest_revision():
        with _migrated(schema, lines) as copy:
            return load(database, (line.encode() for line in dump(copy)))
    with database.transaction() as connection:
        # Trying the new store out with a lookup must not disqualify it.
        connection.execute(misses.delete())
        for name, table in _TABLES.items():
            if connection.execute(select(table).limit(1)).first():
                raise InputError(f"the store {database.name} already has {name}; load needs an empty store")
        with _refusing_damage():
            counts = _insert_all(connection, _TABLES, lines)
        if not database.is_sqlite:
            _advance_sequences(connection)
            connection.exec_driver_sql(f"ANALYZE {', '.join(_TABLES)}")
    return counts


@contextmanager
def _refusing_damage() -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, TypeError, RecursionError, OverflowError, StatementError) as error:
        if isinstance(error, DBAPIError) and not isinstance(error, IntegrityError | DataError):
            raise
        raise InputError("the dump is damaged or cut short; nothing was loaded") from error


@contextmanager
def _migrated(schema: str, lines: Iterator[bytes]) -> Iterator[Database]:
    """Load an older dump into a temporary store, and bring that up to date with the migrations."""
    with TemporaryDirectory() as folder:
        url = URL.create("sqlite", database=str(Path(folder) / "old.db"))
        engine = create_engine(url)
        try:
            with engine.begin() as connection, _refusing_damage():
                upgrade(connection, schema)
                old = MetaData()
                old.reflect(connection, only=lambda name, _: name not in (VERSION_TABLE, workers.name))
                _insert_all(connection, old.tables, lines)
                upgrade(connection, "head")
        finally:
            engine.dispose()
        copy = Database(url)
        try:
            yield copy
        finally:
            copy.engine.dispose()


def _schema(line: bytes) -> str:
    try:
        header = json.loads(line)
        schema = header["schema"] if header["format"] == _FORMAT else None
    except (ValueError, LookupError, TypeError, RecursionError):
        schema = None
    if schema is None:
        raise InputError("this is not a file that `tilewright dump` wrote")
    if schema not in revisions():
        raise InputError(
            f"the dump has schema {schema!s:.20} and this Tilewright reads up to {newest_revision()}; "
            "load it with the same version that wrote it, or a later one"
        )
    return str(schema)


def _insert_all(
    connection: Connection, tables: Mapping[str, Table], lines: Iterator[bytes]
) -> dict[str, int]:
    counts = dict.fromkeys(tables, 0)
    heading: dict[str, Any] = {}
    rows: list[list[Any]] = []
    for line in lines:
        entry = json.loads(line)
        if is_row := isinstance(entry, list):
            rows.append(entry)
        if rows and (not is_row or len(rows) == _ROWS_AT_ONCE):
            _insert(connection, tables[heading["table"]], heading["columns"], rows)
            counts[heading["table"]] += len(rows)
            rows = []
        if not is_row:
            heading = dict(entry)
    if rows or heading["rows"] != counts:
        raise ValueError
    return counts


def _insert(connection: Connection, table: Table, columns: list[str], rows: list[list[Any]]) -> None:
    values = [dict(zip(columns, row, strict=True)) for row in rows]
    for name in (name for name in columns if isinstance(table.c[name].type, DateTime)):
        for each in values:
            each[name] = each[name] and datetime.fromisoformat(each[name]).astimezone(UTC)
    connection.execute(table.insert(), values)


def _advance_sequences(connection: Connection) -> None:
    """Number new rows after the loaded ones, which kept their ids because `supersedes` refers to them."""
    for name, table in _TABLES.items():
        if (column := table.autoincrement_column) is not None:
            sequence = func.pg_get_serial_sequence(name, column.name)
            connection.execute(select(func.setval(sequence, func.max(column))))
