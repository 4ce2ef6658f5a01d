"""Where the store has results at all, so that a plan need not ask for thousands of shapes in vain."""

from sqlalchemy import select

from storage.database import Database
from storage.tables import tasks


def has_results(database: Database, op: str, chip: str, dtype: str) -> bool:
    query = select(tasks.c.op).filter_by(op=op, chip=chip, dtype=dtype).where(tasks.c.newest_result > 0)
    with database.transaction() as connection:
        return connection.execute(query.limit(1)).first() is not None
