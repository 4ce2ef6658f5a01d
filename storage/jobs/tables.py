"""The tables of batch jobs. They are the whole truth: DBOS's own tables can be rebuilt from them."""

from enum import StrEnum

from sqlalchemy import JSON, Column, ColumnElement, Double, Index, Integer, Table, Text, literal_column

from tilewright.storage.database import Database
from tilewright.storage.tables import metadata


class RowStatus(StrEnum):
    """The statuses that the queue itself gives or reads. A finished row has that of its result."""

    WAITING = "waiting"
    BATCHED = "batched"
    OK = "ok"
    CANCELLED = "cancelled"


UNFINISHED = (RowStatus.WAITING, RowStatus.BATCHED)
OPEN_STATES = ("queued", "running")


def now(database: Database) -> ColumnElement[float]:
    """Return SQL for the Unix time on the database's clock, the only one that all hosts share."""
    if database.is_sqlite:
        return literal_column("((julianday('now') - 2440587.5) * 86400)", Double)
    return literal_column("date_part('epoch', clock_timestamp())", Double)


jobs = Table(
    "jobs",
    metadata,
    Column("id", Text, primary_key=True),
    Column("name", Text, nullable=False),
    Column("state", Text, nullable=False, index=True),
    Column("priority", Integer, nullable=False),
    Column("settings", JSON, nullable=False),
    # The queues of its rows.
    Column("queues", JSON, nullable=False),
    # Of its rows and settings. `open_digest` repeats it until the job ends, so identical open jobs collide.
    Column("digest", Text, nullable=False),
    Column("open_digest", Text, unique=True),
    # `done` counts the rows that have a result, `failed` and `skipped` ones included.
    Column("total", Integer, nullable=False),
    Column("done", Integer, nullable=False),
    Column("failed", Integer, nullable=False),
    Column("skipped", Integer, nullable=False),
    Column("created_at", Double, nullable=False, index=True),
    Column("started_at", Double),
    Column("finished_at", Double),
    Column("notes", JSON, nullable=False, server_default="[]"),
)

rows = Table(
    "job_rows",
    metadata,
    Column("job_id", Text, primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("status", Text, nullable=False),
    # The queue and the task, as JSON text. A row that could not be read has neither.
    Column("queue", Text),
    Column("task", Text),
    # Of the file that it came from.
    Column("line", Integer),
    Column("batch_id", Text),
    # Of a device search, for a later attempt: when the first began, and the time used.
    Column("started_at", Double),
    Column("spent_s", Double, nullable=False, server_default="0"),
    Column("document", Text),
    Index("ix_job_rows_job_id", "job_id", "status", "queue", "position"),
)

# The rows that one workflow tunes. Batches are cut shortly before they run, and deleted afterwards.
batches = Table(
    "job_batches",
    metadata,
    Column("id", Text, primary_key=True),
    Column("job_id", Text, nullable=False),
    Column("queue", Text, nullable=False),
    Column("priority", Integer, nullable=False),
    # The last worker to start it. No other may finish its rows.
    Column("worker_id", Text),
)

workers = Table(
    "workers",
    metadata,
    Column("id", Text, primary_key=True),
    Column("queues", JSON, nullable=False),
    Column("announcement", JSON, nullable=False),
    # By queue: why its host could not measure at the last try.
    Column("faults", JSON, nullable=False),
    Column("started_at", Double, nullable=False),
    Column("expires_at", Double, nullable=False),
)
