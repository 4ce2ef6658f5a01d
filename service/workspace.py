"""The state that use cases share: the store and the catalogue."""

import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

from tilewright.analytical.catalogue import Catalogue
from tilewright.analytical.errors import InputError
from tilewright.analytical.fields import quote
from tilewright.analytical.operator import Operator, Task
from tilewright.service.results import NotFoundError
from tilewright.storage.errors import StoreError

if TYPE_CHECKING:
    from tilewright.storage.serving import Record
    from tilewright.storage.store import Store

_WATCH_SECONDS = 0.5
_JUDGED_AT_ONCE = 200


class Workspace:
    """The store and the catalogue. Each is opened on first use, so a command pays only for what it needs."""

    def __init__(self, database_url: str | None = None) -> None:
        self._database_url = database_url
        self._judged_up_to = 0
        self._closing = threading.Event()
        self._watcher: threading.Thread | None = None

    @cached_property
    def store(self) -> "Store":
        from tilewright.storage.store import Store

        return Store(self._database_url)

    @cached_property
    def catalogue(self) -> Catalogue:
        """The shipped and the stored chips and operators. A refresh replaces it, so ask for each request."""
        return Catalogue(self.store.chips(), self.added_operators())

    def added_operators(self) -> Sequence[Operator]:
        """Return the operators that are not shipped. While one is unchanged, it must be the same object."""
        return [each.operator for each in self.store.kernels.newest()]

    def refresh_catalogue(self) -> None:
        # The same object while nothing changes, because caches key on it.
        old, new = self.catalogue, Catalogue(self.store.chips(), self.added_operators())
        if (list(new), new.operators) != (list(old), old.operators):
            self.catalogue, self._judged_up_to = new, 0

    def operator(self, name: str) -> Operator:
        """Return the operator that a URL's path names. Raises `NotFoundError`."""
        if name not in self.catalogue.operators:
            # Another process may have declared it a moment ago.
            with suppress(StoreError):
                self.refresh_catalogue()
        if operator := self.catalogue.operators.get(name):
            return operator
        raise NotFoundError(f"unknown op {quote(name)}; allowed: {', '.join(self.catalogue.operators)}")

    def task(self, definition: Mapping[str, Any]) -> Task:
        """Return the task of any result's `problem`, `pins` and `allow`. Raises `InputError`."""
        return self.catalogue.task(definition["problem"], definition["pins"], definition["allow"])

    def record(self, task: Task) -> "Record":
        """Return `Store.record`. If that has to load the model, judge some other results too."""
        (record,) = self.store.records.read([task.problem_key])
        if record.is_judged(task.operator.rules_version):
            return record
        (record,) = self.store.judged([(task, record)])
        self.judge_some()
        return record

    def judge_some(self) -> bool:
        """Judge a batch of the results that today's rules have not seen. Returns whether more may be left."""
        versions = [each.rules_version for each in self.catalogue.operators.values()]
        up_to, definitions = self.store.records.unjudged(versions, self._judged_up_to, _JUDGED_AT_ONCE)
        tasks = []
        for each in definitions:
            # Its chip may have been redefined since, and then nothing serves it.
            with suppress(InputError):
                tasks.append(self.task(each))
        self.store.records_of(list(dict.fromkeys(tasks)))
        self._judged_up_to = up_to
        return len(definitions) == _JUDGED_AT_ONCE

    def judge_all(self) -> None:
        """Judge every stored result, once after each upgrade, since lists count only what may be served."""
        while self.judge_some():
            pass

    def watch_catalogue(self) -> None:
        """Keep `catalogue` up to date. Until `close`, a thread refreshes it and stores the misses."""
        self.refresh_catalogue()
        if self._watcher is None:
            self._closing.clear()
            self._watcher = threading.Thread(target=self._watch, name="chips", daemon=True)
            self._watcher.start()

    def _watch(self) -> None:
        while not self._closing.wait(_WATCH_SECONDS):
            # Requests report an outage. Until it ends, the last known chips hold.
            with suppress(StoreError):
                self.refresh_catalogue()
                self.store.misses.flush()

    def close(self) -> None:
        if self._watcher is not None:
            self._closing.set()
            self._watcher.join()
            self._watcher = None
        if store := vars(self).pop("store", None):
            store.close()
