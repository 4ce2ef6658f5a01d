"""The workers, each alive for as long as it renews its lease."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Double, bindparam, select

from tilewright.storage.database import Database
from tilewright.storage.errors import StoreError
from tilewright.storage.jobs.tables import batches, now, workers

_FORGOTTEN_AFTER_S = 3600
# Where a worker keeps the length of its lease. One of the first release has none.
_LEASE, _UNKNOWN_LEASE_S = "lease_s", 30.0
_SLACK_S = 1.0


class LiveWorker(NamedTuple):
    id: str
    queues: list[str]
    announcement: dict[str, Any]
    faults: dict[str, str]
    started_at: float
    job_id: str | None


class Workers:
    def __init__(self, database: Database) -> None:
        self._database = database
        # Built once: every worker runs it all day.
        self._expiry = now(database) + bindparam("lease_s", type_=Double)
        self._renew = (
            workers.update().where(workers.c.id == bindparam("worker")).values(expires_at=self._expiry)
        )

    def renew(
        self,
        worker_id: str,
        queues: Sequence[str],
        announcement: Mapping[str, Any],
        faults: Mapping[str, str],
        lease_s: float,
    ) -> None:
        """Announce a worker, or keep it alive. With a lease of 0 it leaves."""
        announcement = {**announcement, _LEASE: lease_s}
        state = {"queues": queues, "announcement": announcement, "faults": faults, "lease_s": lease_s}
        with self._database.transaction() as connection:
            if not connection.execute(self._renew, {"worker": worker_id, **state}).rowcount:
                clock = now(self._database)
                insert = workers.insert().values(id=worker_id, started_at=clock, expires_at=self._expiry)
                connection.execute(insert, state)
                connection.execute(workers.delete().where(workers.c.expires_at < clock - _FORGOTTEN_AFTER_S))

    def live(self) -> list[LiveWorker]:
        """Return the workers whose lease has not run out, oldest first."""
        job = select(batches.c.job_id).where(batches.c.worker_id == workers.c.id).limit(1).scalar_subquery()
        columns: list[ColumnElement[Any]] = [*workers.c[LiveWorker._fields[:-1]], job]
        left_s = workers.c.expires_at - now(self._database)
        query = select(left_s, *columns).where(left_s > 0).order_by(workers.c.started_at)
        with self._database.transaction() as connection:
            found = [(each[0], LiveWorker._make(each[1:])) for each in connection.execute(query)]
        for left, worker in found:
            if left > (lease_s := worker.announcement.pop(_LEASE, _UNKNOWN_LEASE_S)) + _SLACK_S:
                self._shorten(worker.id, lease_s)
        return [worker for _, worker in found]

    def _shorten(self, worker_id: str, lease_s: float) -> None:
        """Cut a lease that the clock has stretched by stepping back. A live worker renews it in time."""
        stretched = self._renew.where(workers.c.expires_at > self._expiry)
        # A store that can only be read still lists its workers.
        with suppress(StoreError), self._database.transaction() as connection:
            connection.execute(stretched, {"worker": worker_id, "lease_s": lease_s})
