"""Finding the database, bringing its schema up to date, and all that differs between the two dialects."""

import os
import shutil
import sqlite3
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from sqlalchemy import (
    URL,
    Connection,
    Engine,
    Insert,
    Table,
    create_engine,
    event,
    func,
    inspect,
    make_url,
    select,
)
from sqlalchemy.exc import ArgumentError, DBAPIError, OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError

from tilewright.storage.errors import StoreError

URL_VARIABLE = "TILEWRIGHT_DATABASE_URL"
PASSWORD_VARIABLE = "PGPASSWORD"
VERSION_TABLE = "tilewright_version"

_MIGRATIONS = Path(__file__).with_name("migrations")
_MIGRATION_LOCK = int.from_bytes(b"tilewrit")
_BUSY_SECONDS = 60
_OLDEST_SQLITE = (3, 35)
"""The first version with `RETURNING`."""
# Without these, a host that vanishes holds its callers for minutes. The URL may override them.
_NETWORK_LIMITS = {"connect_timeout": "2", "tcp_user_timeout": "10000", "keepalives_idle": "10"}
_DRIVERS = {
    "sqlite": "sqlite",
    "sqlite+pysqlite": "sqlite",
    "postgres": "postgresql+psycopg",
    "postgresql": "postgresql+psycopg",
    "postgresql+psycopg": "postgresql+psycopg",
}


def database_url(text: str | None = None) -> URL:
    """Return the URL in `text`, else the environment's, else that of a file in the data directory."""
    text = text or os.environ.get(URL_VARIABLE, "").strip()
    if not text:
        from platformdirs import user_data_path

        return URL.create("sqlite", database=str(user_data_path("tilewright") / "tilewright.db"))
    try:
        url = make_url(text)
        url = url.set(drivername=_DRIVERS[url.drivername])
    except (ArgumentError, KeyError, ValueError):
        # The text is not quoted: it may hold a password.
        raise StoreError(
            f"{URL_VARIABLE} must look like sqlite:////path/to/file.db or postgresql://user@host/database"
        ) from None
    if url.drivername != "sqlite":
        if "@" in f"{url.host}{url.database}{url.query.keys()}":
            # The rest of the password would be taken for the host, and quoted in messages.
            raise StoreError(f"{URL_VARIABLE} has more than one @; write a password's @ as %40")
        # Taken from the environment now, so that a worker can keep it from the programs that it runs.
        return url.set(password=url.password or os.environ.get(PASSWORD_VARIABLE) or None)
    if url.database in (None, "", ":memory:"):
        # SQLite would take this for a database in memory, and every result would be lost at exit.
        raise StoreError(f"{URL_VARIABLE} names no file; it must look like sqlite:////path/to/file.db")
    return url.set(database=str(Path(str(url.database)).expanduser()))


def revisions() -> list[str]:
    """Return the revisions from the scripts' names, because importing Alembic takes longer than a lookup."""
    return [script.name[1:5] for script in _MIGRATIONS.glob("versions/r*.py")]


def newest_revision() -> str:
    return max(revisions())


class Database:
    """An open database whose schema is the newest. Any number of processes may open one at once."""

    def __init__(self, url: URL) -> None:
        self.is_sqlite = url.drivername == "sqlite"
        # A password can also be a query parameter.
        self.name = str(url.database) if self.is_sqlite else str(url.set(query={}))
        try:
            self.engine = self._create_engine(url)
        except ImportError:
            raise StoreError("PostgreSQL needs its driver: pip install 'tilewright[postgres]'") from None
        except (OSError, ArgumentError, ValueError) as error:
            raise self.failure(error) from None
        with self.transaction() as connection:
            if self._is_current(connection):
                return
        try:
            self._migrate()
        except StoreError as error:
            cause = getattr(error.__cause__, "orig", None)
            if getattr(cause, "sqlite_errorcode", 0) & 0xFF != sqlite3.SQLITE_READONLY:
                raise
            self._read_from_copy(url)

    def _read_from_copy(self, url: URL) -> None:
        """Serve an older SQLite file that is read-only from a migrated copy, which refuses writes too."""
        folder = mkdtemp(prefix="tilewright-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        path = Path(folder) / "copy.db"
        with self.transaction() as connection:
            connection.exec_driver_sql("VACUUM INTO ?", (str(path),))
        self.engine.dispose()
        Database(url.set(database=str(path), query={})).engine.dispose()
        # The engine keeps the original's URL, which is the one that child processes must be given.
        connect = partial(sqlite3.connect, f"{path.as_uri()}?mode=ro", uri=True, check_same_thread=False)
        self.engine = create_engine(url, creator=connect)

    def _create_engine(self, url: URL) -> Engine:
        if not self.is_sqlite:
            from tilewright.storage.silence import Watch

            engine = create_engine(url.set(query={**_NETWORK_LIMITS, **url.query}), pool_pre_ping=True)
            event.listen(engine, "do_connect", Watch().connect)
            return engine
        _require_recent_sqlite()
        Path(self.name).parent.mkdir(parents=True, exist_ok=True)
        return create_engine(url, connect_args={"timeout": _BUSY_SECONDS})

    def failure(self, error: Exception) -> StoreError:
        cause = str(error.orig if isinstance(error, DBAPIError) else error).strip().partition("\n")[0]
        return StoreError(f"cannot use the store {self.name} ({URL_VARIABLE} names it): {cause}")

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        try:
            with self.engine.begin() as connection:
                yield connection
        except (DBAPIError, PoolTimeoutError) as error:
            raise self.failure(error) from error

    @contextmanager
    def snapshot(self) -> Iterator[Connection]:
        """Open a transaction whose reads all see the store as it was at the first."""
        with self.transaction() as connection:
            begin = "BEGIN" if self.is_sqlite else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"
            connection.exec_driver_sql(begin)
            yield connection

    def check(self) -> None:
        """Raise `StoreError` unless the database answers, and still has a schema that this version reads."""
        with self.transaction() as connection:
            if not self._is_current(connection):
                raise StoreError(f"the store {self.name} has lost its tables")

    def lock(self, connection: Connection, name: str) -> None:
        """Make the others that lock this name wait until the transaction ends. Write next, before any read.

        On SQLite that write is the lock, because it has one writer at a time.
        """
        if not self.is_sqlite:
            connection.execute(select(func.pg_advisory_xact_lock(func.hashtextextended(name, 0))))

    def insert(self, table: Table) -> Any:
        """Return the dialect's own INSERT. Both dialects have the same `on_conflict` methods."""
        return import_module(f"sqlalchemy.dialects.{self.engine.dialect.name}").insert(table)

    def insert_if_new(self, table: Table) -> Insert:
        """Return an INSERT that skips a row which breaks a unique constraint."""
        statement: Insert = self.insert(table).on_conflict_do_nothing()
        return statement

    def _is_current(self, connection: Connection) -> bool:
        if not inspect(connection).has_table(VERSION_TABLE):
            return False
        revision = connection.exec_driver_sql(f"SELECT version_num FROM {VERSION_TABLE}").scalar()
        known = revisions()
        if revision is not None and revision not in known:
            raise StoreError(
                f"the store {self.name} has schema {revision}, from a newer Tilewright; "
                f"this one reads up to {max(known)}. Upgrade Tilewright"
            )
        return revision == max(known)

    def _migrate(self) -> None:
        with self.transaction() as connection:
            if self.is_sqlite:
                _enter_wal_mode(connection)
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")
            # Another process may have done the work while this one waited for the lock.
            if not self._is_current(connection):
                upgrade(connection, "head")


def upgrade(connection: Connection, revision: str) -> None:
    """Run the migrations up to `revision`, in the connection's transaction."""
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
    command.upgrade(config, revision)


def _require_recent_sqlite() -> None:
    if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
        found, needed = (".".join(map(str, each)) for each in (sqlite3.sqlite_version_info, _OLDEST_SQLITE))
        raise StoreError(
            f"the store needs SQLite {needed} or later, and this Python has {found}. Install Tilewright "
            "under a Python that brings its own SQLite (`conda create -n tilewright python=3.12`, or "
            "`uv venv --managed-python`), put a newer libsqlite3.so.0 on LD_LIBRARY_PATH, or set "
            f"{URL_VARIABLE} to a PostgreSQL database"
        )


def _enter_wal_mode(connection: Connection) -> None:
    """Switch the file to WAL mode for good. SQLite does not wait for the lock that this needs, so we do."""
    deadline = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            connection.exec_driver_sql("PRAGMA journal_mode=WAL").close()
            return
        except OperationalError as error:
            busy = getattr(error.orig, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY
            if not busy or time.monotonic() > deadline:
                raise
            time.sleep(0.02)
