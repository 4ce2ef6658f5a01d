"""Where the store has anything at all, so that a plan need not ask for thousands of shapes in vain."""

from sqlalchemy import select

from tilewright.analytical.chips import Chip
from tilewright.analytical.keys import hardware_key
from tilewright.storage.database import Database
from tilewright.storage.tables import tasks


def has_tasks(database: Database, op: str, chip: Chip, dtype: str) -> bool:
    query = select(tasks.c.op).filter_by(hardware=hardware_key(chip), op=op, dtype=dtype)
    with database.transaction() as connection:
        return connection.execute(query.limit(1)).first() is not None
