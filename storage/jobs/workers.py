"""The workers, each alive for as long as it renews its lease."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, select

from storage.database import Database
from storage.jobs.tables import batches, now, workers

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

    def renew(
        self,
        worker_id: str,
        queues: Sequence[str],
        announcement: Mapping[str, Any],
        faults: Mapping[str, str],
        lease_s: float,
    ) -> None:
        """Announce a worker, or keep it alive. With a lease of 0 it leaves."""
        clock = now(self._database)
        state = {
            "queues": queues,
            "announcement": announcement,
            "faults": faults,
            "expires_at": clock + lease_s,
        }
        with self._database.transaction() as connection:
            if not connection.execute(
                workers.update().where(workers.c.id == worker_id).values(state)
            ).rowcount:
                connection.execute(workers.insert().values(id=worker_id, started_at=clock, **state))
                connection.execute(workers.delete().where(workers.c.expires_at < clock - _FORGOTTEN_AFTER_S))

    def live(self) -> list[LiveWorker]:
        """Oldest first."""
        job = select(batches.c.job_id).where(batches.c.worker_id == workers.c.id).limit(1).scalar_subquery()
        columns: list[ColumnElement[Any]] = [*workers.c[LiveWorker._fields[:-1]], job]
        query = select(*columns).where(workers.c.expires_at > now(self._database))
        with self._database.transaction() as connection:
            return [
                LiveWorker._make(each) for each in connection.execute(query.order_by(workers.c.started_at))
            ]
