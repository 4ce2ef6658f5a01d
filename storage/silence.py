"""Telling a PostgreSQL server that is frozen from one that is merely slow.

A frozen server's kernel still acknowledges every packet, so no TCP timeout ends the wait. A limit on each
statement would also end migrations and waits for locks. So after a second of silence a second connection
asks the server what the first is doing.
"""

import time
from collections.abc import Generator
from typing import Any

import psycopg
from psycopg.errors import ConnectionTimeout

_SILENCE_S = 1.0
_SHUNNED_S = 1.0
_STALLED = (
    "SELECT 1 FROM pg_stat_activity WHERE pid = %s AND state LIKE 'idle%%' "
    "AND state_change < clock_timestamp() - interval '1 second'"
)


class Watch:
    """Makes the connections to one server. Their calls raise `OperationalError` if it is frozen."""

    def __init__(self) -> None:
        self._shunned_until = 0.0

    def connect(self, _dialect: object, _record: object, arguments: Any, options: Any) -> "_Connection":
        """Open a connection, as SQLAlchemy's event `do_connect` asks."""
        connection: _Connection = self._open(_Connection, arguments, options)
        connection.watched_by = self, arguments, {**options, "hostaddr": connection.info.hostaddr}
        return connection

    def _open(self, kind: Any, arguments: Any, options: Any) -> Any:
        # So that a retry, and the callers that queued behind a timeout, do not each wait for another.
        if time.monotonic() < self._shunned_until:
            raise ConnectionTimeout("the server does not answer")
        try:
            return kind.connect(*arguments, **options)
        except psycopg.OperationalError as error:
            if isinstance(error, ConnectionTimeout):
                self._shunned_until = time.monotonic() + _SHUNNED_S
            raise

    def is_stalled(self, backend_pid: int, arguments: Any, options: Any) -> bool:
        """Whether the server takes no connection in time, or has not even read that backend's statement."""
        try:
            with self._open(psycopg.Connection, arguments, options) as probe:
                return probe.execute(_STALLED, [backend_pid]).fetchone() is not None
        except psycopg.Error as error:
            # Any refusal, such as for too many connections, is a sign of life.
            return isinstance(error, ConnectionTimeout)


class _Connection(psycopg.Connection[Any]):
    watched_by: tuple[Watch, Any, Any] | None = None

    def wait(self, gen: Any, *arguments: Any, **options: Any) -> Any:
        return super().wait(self._watched(gen), *arguments, **options)

    def _watched(self, steps: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """Pass on psycopg's steps, which it resumes ten times a second with whether the socket is ready."""
        try:
            wanted, heard_at, is_stalled = next(steps), time.monotonic(), False
            while True:
                if ready := (yield wanted):
                    heard_at, is_stalled = time.monotonic(), False
                elif is_stalled:
                    self.pgconn.finish()
                    raise psycopg.OperationalError("the server does not answer")
                elif self.watched_by and time.monotonic() - heard_at > _SILENCE_S:
                    watch, *place = self.watched_by
                    # It counts only if the answer has not come by the next turn either.
                    is_stalled, heard_at = watch.is_stalled(self.pgconn.backend_pid, *place), time.monotonic()
                wanted = steps.send(ready)
        except StopIteration as end:
            return end.value
