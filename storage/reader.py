"""The reads that lookups make, straight on the driver: SQLAlchemy's execution costs ten times the read."""

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from sqlalchemy import Compiled, PoolProxiedConnection, SelectBase
from sqlalchemy.exc import SQLAlchemyError

from tilewright.storage.database import Database

Read = Callable[[Mapping[str, object]], Sequence[Any]]

_MAPPED_BYTES = 1 << 30


class Reader:
    """A connection for quick reads, which threads may share. A read sees all that was committed before."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._errors = (SQLAlchemyError, database.engine.dialect.loaded_dbapi.Error)
        self._lock = threading.Lock()
        self._connection: PoolProxiedConnection | None = None
        self._cursor: Any = None
        self._mapped_bytes = 0
        # Both drivers take named parameters, but SQLAlchemy gives SQLite positional ones unless told.
        dialect: Any = type(database.engine.dialect)
        self._dialect = dialect(paramstyle="named" if database.is_sqlite else "pyformat")

    def map_file(self) -> None:
        """Read SQLite's pages in place, which saves a system call and a copy for each.

        This is for a server's lookups. One pass over the store would only make the process look as large.
        """
        with self._lock:
            self._mapped_bytes = _MAPPED_BYTES if self._database.is_sqlite else 0
            self._drop()

    def prepare(self, query: SelectBase) -> Read:
        """Compile a query. Its rows come as the driver gives them, so JSON and times differ by dialect."""
        compiled: Compiled = query.compile(dialect=self._dialect)
        text = compiled.string
        constants = {name: value for name, value in (compiled.params or {}).items() if value is not None}
        return lambda parameters: self._read(text, {**constants, **parameters} if constants else parameters)

    def _read(self, text: str, parameters: Mapping[str, object]) -> Sequence[Any]:
        with self._lock:
            while True:
                was_open = self._cursor is not None
                try:
                    if not was_open:
                        self._connect()
                    rows: Sequence[Any] = self._cursor.execute(text, parameters).fetchall()
                    return rows
                except self._errors as error:
                    self._drop()
                    # A connection from before a restart of the database fails once; a new one may not.
                    if not was_open:
                        raise self._database.failure(error) from error

    def _connect(self) -> None:
        engine = self._database.engine
        self._connection = engine.raw_connection()
        assert self._connection.dbapi_connection is not None
        # An open transaction would hold on to old data, and block migrations.
        engine.dialect.set_isolation_level(self._connection.dbapi_connection, "AUTOCOMMIT")
        self._cursor = self._connection.cursor()
        if self._mapped_bytes:
            self._cursor.execute(f"PRAGMA mmap_size = {self._mapped_bytes}").fetchall()

    def _drop(self) -> None:
        """Close the connection without returning it to the pool, where a writer would inherit autocommit."""
        self._cursor = None
        if self._connection is not None:
            self._connection.invalidate()
            self._connection = None

    def close(self) -> None:
        with self._lock:
            self._drop()
