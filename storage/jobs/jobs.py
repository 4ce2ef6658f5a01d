"""Jobs, as those who submit and follow them see them.

Every change to a job, its rows or its batches first locks the job's own row, so changes never interleave.
"""

import hashlib
import json
import secrets
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, case, exists, func, select

from tilewright.storage.database import Database
from tilewright.storage.jobs.tables import OPEN_STATES, UNFINISHED, RowStatus, batches, jobs, now, rows

_ROWS_PER_INSERT = 2000


class NewRow(NamedTuple):
    """A job's row. It either waits, with a queue and a task, or has failed already, with a document."""

    status: str
    queue: str | None = None
    task: str | None = None
    document: str | None = None
    line: int | None = None


class FinishedRow(NamedTuple):
    position: int
    task: str | None
    document: str | None
    """None if the row was cancelled."""


class StoredJob(NamedTuple):
    id: str
    name: str
    state: str
    priority: int
    settings: dict[str, Any]
    queues: list[str]
    total: int
    done: int
    failed: int
    skipped: int
    created_at: float
    started_at: float | None
    finished_at: float | None
    notes: list[str]


_JOB = jobs.c[StoredJob._fields]


class Jobs:
    """The stored jobs. A change is durable once it returns, and every method may raise `StoreError`."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def add(
        self,
        name: str,
        settings: Mapping[str, Any],
        priority: int,
        new_rows: Sequence[NewRow],
        notes: Sequence[str] = (),
    ) -> tuple[str, bool]:
        """Return the job's id, and whether an identical open job took it in, at the higher priority."""
        hasher = hashlib.sha256(json.dumps(settings, sort_keys=True).encode())
        for each in new_rows:
            hasher.update(str(each.task or each.document).encode())
        digest = hasher.hexdigest()[:32]
        unread = sum(each.task is None for each in new_rows)
        job = {
            "id": secrets.token_hex(6),
            "name": name,
            "state": "queued",
            "priority": priority,
            "settings": settings,
            "notes": list(notes),
            "queues": sorted({each.queue for each in new_rows if each.queue}),
            "digest": digest,
            "open_digest": digest,
            "total": len(new_rows),
            "done": unread,
            "failed": unread,
            "skipped": 0,
            "created_at": now(self._database),
        }
        insert = self._database.insert_if_new(jobs).values(job).returning(jobs.c.id)
        # Again, if the twin ends between the two statements.
        while True:
            with self._database.transaction() as connection:
                if job_id := connection.scalar(insert):
                    _insert_rows(connection, job_id, new_rows)
                    return job_id, False
                if twin := lock_job(connection, jobs.c.open_digest == digest):
                    if priority > twin.priority:
                        _set_priority(connection, twin.id, priority)
                    return twin.id, True

    def get(self, job_id: str) -> StoredJob | None:
        with self._database.transaction() as connection:
            found = connection.execute(select(*_JOB).where(jobs.c.id == job_id)).first()
        return StoredJob(*found) if found else None

    def newest(self, state: str | None, offset: int, limit: int) -> list[StoredJob]:
        query = select(*_JOB).order_by(jobs.c.created_at.desc(), jobs.c.id).offset(offset).limit(limit)
        if state:
            query = query.where(jobs.c.state == state)
        with self._database.transaction() as connection:
            return [StoredJob(*each) for each in connection.execute(query)]

    def count_by_state(self) -> dict[str, int]:
        query = select(jobs.c.state, func.count()).group_by(jobs.c.state)
        with self._database.transaction() as connection:
            return dict(connection.execute(query).all())

    def has_work(self, job_id: str, queue: str) -> bool:
        left = exists().where(rows.c.job_id == job_id, rows.c.status.in_(UNFINISHED), rows.c.queue == queue)
        with self._database.transaction() as connection:
            return bool(connection.scalar(select(left)))

    def any_work(self, queues: Collection[str]) -> bool:
        left = exists().where(
            rows.c.job_id == jobs.c.id, rows.c.status.in_(UNFINISHED), rows.c.queue.in_(queues)
        )
        with self._database.transaction() as connection:
            return bool(
                connection.scalar(select(jobs.c.id).where(jobs.c.state.in_(OPEN_STATES), left).limit(1))
            )

    def finished_rows(self, job_id: str, start: int, limit: int) -> list[FinishedRow]:
        """Return the rows that have ended, in order, from position `start` on."""
        query = (
            select(*rows.c[FinishedRow._fields])
            .where(rows.c.job_id == job_id, rows.c.position >= start, rows.c.status.not_in(UNFINISHED))
            .order_by(rows.c.position)
            .limit(limit)
        )
        with self._database.transaction() as connection:
            return [FinishedRow(*each) for each in connection.execute(query)]

    def cancel(self, job_id: str) -> None:
        """Cancel an open job. Nothing happens to one that has ended."""
        with self._database.transaction() as connection:
            if lock_job(connection, (jobs.c.id == job_id) & jobs.c.state.in_(OPEN_STATES)):
                unfinished = rows.update().where(rows.c.job_id == job_id, rows.c.status.in_(UNFINISHED))
                connection.execute(unfinished.values(status=RowStatus.CANCELLED, batch_id=None))
                connection.execute(batches.delete().where(batches.c.job_id == job_id))
                end_job(self._database, connection, job_id, "cancelled")

    def tasks(self, job_id: str, queue: str) -> Sequence[str]:
        """Return the task of each of a job's rows in one queue, in JSON."""
        query = select(rows.c.task).filter_by(job_id=job_id, queue=queue).order_by(rows.c.position)
        with self._database.transaction() as connection:
            return connection.scalars(query).all()

    def cancelled_tasks(self, job_id: str, member: str) -> list[dict[str, Any]]:
        """Return the task of each cancelled row whose JSON has this member."""
        query = select(rows.c.task).where(
            rows.c.job_id == job_id,
            rows.c.status == RowStatus.CANCELLED,
            rows.c.task.contains(f'"{member}":'),
        )
        with self._database.transaction() as connection:
            return [task for task in map(json.loads, connection.scalars(query)) if member in task]

    def retry(self, job_id: str, withheld: Sequence[int] = ()) -> int:
        """Queue the failed and the cancelled rows again, and return how many there were.

        A row at one of the positions `withheld` counts as failed even if it ended well.
        """
        again = rows.update().where(rows.c.job_id == job_id, rows.c.task.is_not(None))
        again = again.values(status=RowStatus.WAITING, document=None, started_at=None, spent_s=0)
        with self._database.transaction() as connection:
            job = lock_job(connection, jobs.c.id == job_id)
            others = (*UNFINISHED, RowStatus.OK, RowStatus.CANCELLED)
            failed = connection.execute(again.where(rows.c.status.not_in(others))).rowcount
            cancelled = connection.execute(again.where(rows.c.status == RowStatus.CANCELLED)).rowcount
            lost = 0
            for start in range(0, len(withheld), _ROWS_PER_INSERT):
                theirs = rows.c.position.in_(withheld[start : start + _ROWS_PER_INSERT])
                lost += connection.execute(again.where(rows.c.status == RowStatus.OK, theirs)).rowcount
            if job and failed + cancelled + lost:
                changes: dict[str, Any] = {"done": job.done - failed - lost, "failed": job.failed - failed}
                # A row does not say whether it was skipped, so the count is only kept within its bounds.
                changes["skipped"] = min(job.skipped, job.done - job.failed - lost)
                if job.state not in OPEN_STATES:
                    twin = jobs.alias()
                    free = ~exists().where(twin.c.open_digest == jobs.c.digest).correlate(jobs)
                    reopened = case((free, jobs.c.digest))
                    changes |= {"state": "queued", "finished_at": None, "open_digest": reopened}
                connection.execute(jobs.update().where(jobs.c.id == job_id).values(changes))
        return failed + cancelled + lost

    def set_priority(self, job_id: str, priority: int) -> None:
        with self._database.transaction() as connection:
            _set_priority(connection, job_id, priority)


def lock_job(connection: Connection, which: ColumnElement[bool]) -> StoredJob | None:
    """Lock a job's row and return it. This uses an UPDATE, because SQLite has no FOR UPDATE."""
    found = connection.execute(jobs.update().where(which).values(done=jobs.c.done).returning(*_JOB)).first()
    return StoredJob(*found) if found else None


def end_job(database: Database, connection: Connection, job_id: str, state: str) -> None:
    ended = {"state": state, "open_digest": None, "finished_at": now(database)}
    connection.execute(jobs.update().where(jobs.c.id == job_id).values(ended))


def dissolve_batches(connection: Connection, job_id: str, which: ColumnElement[bool]) -> None:
    """Delete some of a job's batches, so that their unfinished rows wait again."""
    gone = batches.delete().where(batches.c.job_id == job_id, which).returning(batches.c.id)
    if ids := connection.scalars(gone).all():
        theirs = (rows.c.job_id == job_id, rows.c.status == RowStatus.BATCHED, rows.c.batch_id.in_(ids))
        connection.execute(rows.update().where(*theirs).values(status=RowStatus.WAITING, batch_id=None))


def _set_priority(connection: Connection, job_id: str, priority: int) -> None:
    connection.execute(jobs.update().where(jobs.c.id == job_id).values(priority=priority))
    # A queued workflow's priority is fixed, so its rows go into new batches.
    dissolve_batches(connection, job_id, batches.c.worker_id.is_(None))


def _insert_rows(connection: Connection, job_id: str, new_rows: Sequence[NewRow]) -> None:
    for start in range(0, len(new_rows), _ROWS_PER_INSERT):
        part = enumerate(new_rows[start : start + _ROWS_PER_INSERT], start)
        values = [{"job_id": job_id, "position": position, **each._asdict()} for position, each in part]
        connection.execute(rows.insert(), values)
