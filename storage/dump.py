"""A whole store as JSON lines, to move it to another database or to back it up.

The first line names the format and the schema. Each table is a line with its name and columns, then a list
per row. The last line counts the rows, so that a dump which was cut short cannot pass for a whole one.
"""

import json
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Connection, DateTime, Table, func, select
from sqlalchemy.exc import DataError, DBAPIError, IntegrityError, StatementError

from analytical.errors import InputError
from storage.database import Database, newest_revision
from storage.jobs.tables import workers
from storage.rows import in_utc
from storage.tables import metadata, misses

_FORMAT = "tilewright-dump"
_ROWS_AT_ONCE = 2000
# Workers belong to the store that they are connected to.
_TABLES = {table.name: table for table in metadata.sorted_tables if table is not workers}


def dump(database: Database, counts: dict[str, int] | None = None) -> Iterator[str]:
    """The lines, without their ends. They show the store at one moment, whatever is written meanwhile.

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
    _check_header(next(lines, b""))
    with database.transaction() as connection:
        # Trying the new store out with a lookup must not disqualify it.
        connection.execute(misses.delete())
        for name, table in _TABLES.items():
            if connection.execute(select(table).limit(1)).first():
                raise InputError(f"the store {database.name} already has {name}; load needs an empty store")
        try:
            counts = _insert_all(connection, lines)
        except (ValueError, LookupError, TypeError, RecursionError, OverflowError, StatementError) as error:
            if isinstance(error, DBAPIError) and not isinstance(error, IntegrityError | DataError):
                raise
            raise InputError("the dump is damaged or cut short; nothing was loaded") from error
        if not database.is_sqlite:
            _advance_sequences(connection)
            connection.exec_driver_sql(f"ANALYZE {', '.join(_TABLES)}")
    return counts


def counts_text(counts: dict[str, int]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in counts.items() if count) or "nothing"


def _check_header(line: bytes) -> None:
    try:
        header = json.loads(line)
        schema = header["schema"] if header["format"] == _FORMAT else None
    except (ValueError, LookupError, TypeError, RecursionError):
        schema = None
    if schema is None:
        raise InputError("this is not a file that `tilewright dump` wrote")
    if schema != newest_revision():
        raise InputError(
            f"the dump has schema {schema!s:.20} and this Tilewright has {newest_revision()}; "
            "dump and load with the same version"
        )


def _insert_all(connection: Connection, lines: Iterator[bytes]) -> dict[str, int]:
    counts = dict.fromkeys(_TABLES, 0)
    heading: dict[str, Any] = {}
    rows: list[list[Any]] = []
    for line in lines:
        entry = json.loads(line)
        if is_row := isinstance(entry, list):
            rows.append(entry)
        if rows and (not is_row or len(rows) == _ROWS_AT_ONCE):
            _insert(connection, _TABLES[heading["table"]], heading["columns"], rows)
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
    """The rows kept their ids, because `supersedes` refers to them. New ones must be numbered after them."""
    for name, table in _TABLES.items():
        if (column := table.autoincrement_column) is not None:
            sequence = func.pg_get_serial_sequence(name, column.name)
            connection.execute(select(func.setval(sequence, func.max(column))))
