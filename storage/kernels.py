"""The kernels that users have declared. Every change is kept, and the newest of a name is in force."""

import json
from contextlib import suppress

from sqlalchemy import Connection, false, func, select

from tilewright.analytical.declared.declaration import Declaration
from tilewright.analytical.declared.kernel import DeclaredKernel, load_kernel
from tilewright.analytical.errors import InputError
from tilewright.storage.database import Database
from tilewright.storage.documents import compact
from tilewright.storage.tables import kernels

_NEWEST_IDS = select(func.max(kernels.c.id)).group_by(kernels.c.name).order_by(kernels.c.name)


class StoredKernels:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._by_id: dict[int, tuple[DeclaredKernel, bool]] = {}

    def add(self, declaration: Declaration) -> tuple[DeclaredKernel, DeclaredKernel | None]:
        """Store a declaration unless it is in force already. Returns the kernel now, and as it was before."""
        name = declaration.name.lower()
        with self._database.transaction() as connection:
            self._database.lock(connection, f"kernel {name}")
            connection.execute(kernels.delete().where(false()))  # SQLite's lock is its first write.
            newest = connection.scalar(select(func.max(kernels.c.id)).filter_by(name=name))
            previous, is_removed = (None, False) if newest is None else self._load(connection, newest)
            if previous and previous.declaration.name != declaration.name:
                raise InputError(f"name: the store spells this kernel {previous.declaration.name}")
            if previous and not is_removed and previous.declaration.digest == declaration.digest:
                return previous, previous
            document = compact(DeclaredKernel.of(declaration, previous).to_json())
            connection.execute(kernels.insert(), {"name": name, "document": document})
        return load_kernel(document), None if is_removed else previous

    def remove(self, kernel: DeclaredKernel) -> None:
        """Take a kernel out of force. Its defaults stay on record, so adding it again finds its results."""
        row = {
            "name": kernel.declaration.name.lower(),
            "document": compact(kernel.to_json() | {"removed": True}),
        }
        with self._database.transaction() as connection:
            connection.execute(kernels.insert(), row)

    def newest(self) -> list[DeclaredKernel]:
        """Return the kernels in force, by name. An unchanged kernel is always the same object."""
        with self._database.transaction() as connection:
            found = [self._load(connection, each) for each in connection.scalars(_NEWEST_IDS).all()]
        return [kernel for kernel, is_removed in found if kernel and not is_removed]

    def _load(self, connection: Connection, row_id: int) -> tuple[DeclaredKernel | None, bool]:
        """Return a row's kernel, and whether the row removes it."""
        if row_id not in self._by_id:
            text = connection.execute(select(kernels.c.document).filter_by(id=row_id)).scalar_one()
            # One that cannot be read, as from an edited dump, must not take the other operators down.
            with suppress(ValueError, LookupError, TypeError):
                self._by_id[row_id] = load_kernel(text), "removed" in json.loads(text)
        return self._by_id.get(row_id, (None, False))
