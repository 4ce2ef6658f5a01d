"""The user's own chips."""

import json

from sqlalchemy import func, select

from tilewright.analytical.chips import Chip
from tilewright.storage.database import Database
from tilewright.storage.tables import chips


class StoredChips:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._by_document: dict[str, Chip] = {}

    def add(self, chip: Chip) -> None:
        with self._database.transaction() as connection:
            connection.execute(chips.insert(), {"name": chip.name, "document": chip.to_json()})

    def newest(self) -> list[Chip]:
        newest_ids = select(func.max(chips.c.id)).group_by(chips.c.name)
        query = select(chips.c.document).where(chips.c.id.in_(newest_ids)).order_by(chips.c.id)
        with self._database.transaction() as connection:
            documents = connection.scalars(query).all()
        # The models' caches key on a chip's identity, so one document must always give one object.
        return [self._by_document.setdefault(json.dumps(each), Chip.from_json(each)) for each in documents]
