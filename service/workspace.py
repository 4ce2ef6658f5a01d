"""The state that use cases share: the store and the chips."""

from functools import cached_property
from typing import TYPE_CHECKING

from analytical.chips import Catalogue

if TYPE_CHECKING:
    from storage.store import Store


class Workspace:
    """Opens each part on first use, so that a command pays only for what it needs."""

    def __init__(self, database_url: str | None = None) -> None:
        self._database_url = database_url

    @cached_property
    def store(self) -> "Store":
        from storage.store import Store

        return Store(self._database_url)

    @cached_property
    def chips(self) -> Catalogue:
        return Catalogue()

    def close(self) -> None:
        if store := vars(self).pop("store", None):
            store.close()
