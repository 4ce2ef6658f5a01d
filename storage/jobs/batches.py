"""Jobs, as workers see them: batches of rows to tune."""

import secrets
import time
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, and_, bindparam, exists, func, select

from tilewright.storage.database import Database
from tilewright.storage.jobs.jobs import StoredJob, dissolve_batches, end_job, lock_job
from tilewright.storage.jobs.tables import OPEN_STATES, RowStatus, batches, jobs, now, rows

# How many of a queue's most urgent jobs take turns. The others wait for one of these to end.
_JOBS_AT_ONCE = 8

_UNSTARTED = select(func.count()).where(
    batches.c.job_id == jobs.c.id, batches.c.queue == bindparam("queue"), batches.c.worker_id.is_(None)
)
_WAITING = exists().where(
    rows.c.job_id == jobs.c.id, rows.c.status == RowStatus.WAITING, rows.c.queue == bindparam("queue")
)
# Built once: every idle worker asks these several times a second.
_MOST_URGENT = (
    select(jobs.c.id, _UNSTARTED.scalar_subquery())
    .where(jobs.c.state.in_(OPEN_STATES), _WAITING)
    .order_by(jobs.c.priority.desc(), jobs.c.created_at)
    .limit(_JOBS_AT_ONCE)
)
_ANY_UNSTARTED = select(exists().where(batches.c.queue == bindparam("queue"), batches.c.worker_id.is_(None)))
_HOLDER = select(batches.c.worker_id).where(batches.c.id == bindparam("batch"))


class Batch(NamedTuple):
    id: str
    job_id: str
    queue: str
    priority: int


class OpenRow(NamedTuple):
    position: int
    task: str
    line: int | None


class RowResult(NamedTuple):
    position: int
    status: str
    document: str
    skipped: bool = False


class Batches:
    """A worker holds a batch from `start` until the batch is dissolved or another worker starts it.

    Only the holder's results count, and storing one again changes nothing.
    """

    def __init__(self, database: Database, worker_id: str) -> None:
        self._database = database
        self._worker_id = worker_id

    def cut(self, queue: str, size: int, ahead: int) -> list[Batch]:
        """Make batches of up to `size` rows, until each urgent job has `ahead` that nobody has started."""
        with self._database.transaction() as connection:
            urgent = connection.execute(_MOST_URGENT, {"queue": queue}).all()
        short = (job_id for job_id, unstarted in urgent if unstarted < ahead)
        return [batch for job_id in short for batch in self._cut(job_id, queue, size, ahead)]

    def _cut(self, job_id: str, queue: str, size: int, ahead: int) -> list[Batch]:
        made = []
        with self._database.transaction() as connection:
            if not (job := lock_job(connection, jobs.c.id == job_id)):
                return []
            unstarted = connection.scalar(_UNSTARTED.where(jobs.c.id == job_id), {"queue": queue}) or 0
            waiting = (rows.c.job_id == job_id, rows.c.status == RowStatus.WAITING, rows.c.queue == queue)
            first = select(rows.c.position).where(*waiting).order_by(rows.c.position)
            positions = connection.scalars(first.limit(size * max(0, ahead - unstarted))).all()
            for start in range(0, len(positions), size):
                batch = Batch(secrets.token_hex(12), job_id, queue, job.priority)
                span = rows.c.position.between(positions[start], positions[start : start + size][-1])
                taken = rows.update().where(*waiting, span)
                connection.execute(taken.values(status=RowStatus.BATCHED, batch_id=batch.id))
                connection.execute(batches.insert(), batch._asdict())
                made.append(batch)
        return made

    def any_unstarted(self, queue: str) -> bool:
        with self._database.transaction() as connection:
            return bool(connection.scalar(_ANY_UNSTARTED, {"queue": queue}))

    def open(self, queues: Collection[str]) -> list[Batch]:
        query = select(*batches.c[Batch._fields]).where(batches.c.queue.in_(queues))
        with self._database.transaction() as connection:
            return [Batch(*each) for each in connection.execute(query)]

    def start(self, batch: Batch) -> tuple[StoredJob, list[OpenRow]] | None:
        """Take the batch, and return its job and open rows. Return None if it has been dissolved."""
        take = batches.update().where(batches.c.id == batch.id).values(worker_id=self._worker_id)
        with self._database.transaction() as connection:
            job = lock_job(connection, jobs.c.id == batch.job_id)
            if not job or not connection.execute(take).rowcount:
                return None
            if job.state == "queued":
                running = {"state": "running", "started_at": job.started_at or now(self._database)}
                connection.execute(jobs.update().where(jobs.c.id == job.id).values(running))
            query = select(*rows.c[OpenRow._fields]).where(_unfinished(batch))
            return job, sorted(OpenRow(*each) for each in connection.execute(query))

    def decline(self, batch: Batch) -> None:
        """Hand a batch back without starting it, so that its rows wait again."""
        with self._database.transaction() as connection:
            lock_job(connection, jobs.c.id == batch.job_id)
            dissolve_batches(connection, batch.job_id, batches.c.id == batch.id)

    def holds(self, batch: Batch) -> bool:
        with self._database.transaction() as connection:
            return self._holds(connection, batch)

    def note(self, batch: Batch, position: int, spent_s: float = 0.0) -> tuple[float, float]:
        """Add to the time that a row has used. Returns when its first attempt began, and the sum."""
        update = rows.update().where(rows.c.job_id == batch.job_id, rows.c.position == position)
        update = update.values(
            started_at=func.coalesce(rows.c.started_at, now(self._database)),
            spent_s=rows.c.spent_s + spent_s,
        )
        with self._database.transaction() as connection:
            found = connection.execute(update.returning(rows.c.started_at, rows.c.spent_s)).first()
        # The job may have been cancelled and deleted, which its worker learns at its next heartbeat.
        return (found.started_at, found.spent_s) if found else (time.time(), 0.0)

    def finish(self, batch: Batch, results: Sequence[RowResult], *, last: bool) -> bool:
        """Store results, and return whether they count. After the `last` ones, other rows wait again."""
        with self._database.transaction() as connection:
            job = lock_job(connection, jobs.c.id == batch.job_id)
            if not job or not self._holds(connection, batch):
                return False
            if results:
                self._add_results(connection, job, batch, results)
            if last:
                dissolve_batches(connection, job.id, batches.c.id == batch.id)
        return True

    def finish_cancelled(self, batch: Batch, results: Sequence[RowResult]) -> None:
        """Give cancelled rows the tilings that were stored before their worker heard of the cancellation."""
        tuned = {each.position: each for each in results if each.status == RowStatus.OK}
        cancelled = select(rows.c.position).where(
            rows.c.job_id == batch.job_id, rows.c.status == RowStatus.CANCELLED, rows.c.position.in_(tuned)
        )
        with self._database.transaction() as connection:
            job = lock_job(connection, jobs.c.id == batch.job_id)
            if job and (late := [tuned[position] for position in connection.scalars(cancelled)]):
                _end_rows(connection, job, late)

    def _add_results(
        self, connection: Connection, job: StoredJob, batch: Batch, results: Sequence[RowResult]
    ) -> None:
        unfinished = set(connection.scalars(select(rows.c.position).where(_unfinished(batch))))
        if not (new := [each for each in results if each.position in unfinished]):
            return
        if _end_rows(connection, job, new) == job.total:
            all_failed = job.failed + sum(each.status != RowStatus.OK for each in new) == job.total
            end_job(self._database, connection, job.id, "failed" if all_failed else "done")

    def _holds(self, connection: Connection, batch: Batch) -> bool:
        holder: str | None = connection.scalar(_HOLDER, {"batch": batch.id})
        return holder == self._worker_id


def _end_rows(connection: Connection, job: StoredJob, new: Sequence[RowResult]) -> int:
    """Write the rows' results, and return how many of the job's rows are now done."""
    connection.execute(
        rows.update().where(rows.c.job_id == job.id, rows.c.position == bindparam("at")),
        [{"at": at, "status": status, "document": text, "batch_id": None} for at, status, text, _ in new],
    )
    counts: dict[str, Any] = {
        "done": job.done + len(new),
        "failed": job.failed + sum(each.status != RowStatus.OK for each in new),
        "skipped": job.skipped + sum(each.skipped for each in new),
    }
    connection.execute(jobs.update().where(jobs.c.id == job.id), counts)
    return job.done + len(new)


def _unfinished(batch: Batch) -> ColumnElement[bool]:
    return and_(
        rows.c.job_id == batch.job_id, rows.c.status == RowStatus.BATCHED, rows.c.batch_id == batch.id
    )
