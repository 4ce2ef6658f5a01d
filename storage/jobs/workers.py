"""The workers, each alive for as long as it renews its lease."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Double, bindparam, select

from tilewright.storage.database import Database
from tilewright.storage.jobs.tables import batches, now, workers

_FORGOTTEN_AFTER_S = 3600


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
        query = select(*columns).where(workers.c.expires_at > now(self._database))
        with self._database.transaction() as connection:
            return [
                LiveWorker._make(each) for each in connection.execute(query.order_by(workers.c.started_at))
            ]
