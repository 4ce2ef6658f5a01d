"""Finding and deleting the jobs that have ended."""

from sqlalchemy import select

from tilewright.storage.database import Database
from tilewright.storage.jobs.tables import OPEN_STATES, batches, jobs, now, rows

_HAS_ENDED = jobs.c.state.not_in(OPEN_STATES)


class EndedJobs:
    def __init__(self, database: Database) -> None:
        self._database = database

    def older_than(self, age_s: float) -> list[str]:
        """Return the ids of the jobs that ended at least so long ago, oldest first."""
        query = select(jobs.c.id).where(_HAS_ENDED, jobs.c.finished_at <= now(self._database) - age_s)
        with self._database.transaction() as connection:
            return list(connection.scalars(query.order_by(jobs.c.finished_at)))

    def delete(self, job_id: str) -> bool:
        """Delete a job with its rows. Return False if it is gone already, or has been retried meanwhile."""
        with self._database.transaction() as connection:
            if not connection.execute(jobs.delete().where(jobs.c.id == job_id, _HAS_ENDED)).rowcount:
                return False
            for table in (rows, batches):
                connection.execute(table.delete().where(table.c.job_id == job_id))
        return True
