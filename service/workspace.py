"""The state that use cases share: the store and the chips."""

import threading
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

from tilewright.analytical.chips import Catalogue
from tilewright.analytical.errors import InputError
from tilewright.analytical.operator import Task
from tilewright.analytical.operators import OPERATORS, parse_task
from tilewright.storage.errors import StoreError

if TYPE_CHECKING:
    from tilewright.storage.serving import Record
    from tilewright.storage.store import Store

_WATCH_SECONDS = 0.5
_JUDGED_AT_ONCE = 200


class Workspace:
    """Opens each part on first use, so that a command pays only for what it needs."""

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
    def chips(self) -> Catalogue:
        """The shipped and the stored chips. A refresh replaces it, so ask anew for each request."""
        return Catalogue(self.store.chips())

    def refresh_chips(self) -> None:
        # The same object while nothing changes, because caches key on it.
        if list(chips := Catalogue(self.store.chips())) != list(self.chips):
            self.chips = chips

    def task(self, definition: Mapping[str, Any]) -> Task:
        """From its `problem`, `pins` and `allow`, as any result has them. Raises `InputError`."""
        return parse_task(definition["problem"], self.chips, definition["pins"], definition["allow"])

    def record(self, task: Task) -> "Record":
        """`Store.record`. If that has to load the model, it judges some other results too while it can."""
        (record,) = self.store.records.read([task.problem_key])
        if record.is_judged(task.operator.rules_version):
            return record
        (record,) = self.store.judged([(task, record)])
        self.judge_some()
        return record

    def judge_some(self) -> bool:
        """Judge a batch of the results that today's rules have not seen. Returns whether more may be left."""
        versions = [each.rules_version for each in OPERATORS.values()]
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
        """Lists count what may be served, so they need every result judged. That is done once per upgrade."""
        while self.judge_some():
            pass

    def watch_chips(self) -> None:
        """For a process that lives long: until `close`, a thread refreshes `chips` and stores the misses."""
        self.refresh_chips()
        if self._watcher is None:
            self._closing.clear()
            self._watcher = threading.Thread(target=self._watch, name="chips", daemon=True)
            self._watcher.start()

    def _watch(self) -> None:
        while not self._closing.wait(_WATCH_SECONDS):
            # Requests report an outage. Until it ends, the last known chips hold.
            with suppress(StoreError):
                self.refresh_chips()
                self.store.misses.flush()

    def close(self) -> None:
        if self._watcher is not None:
            self._closing.set()
            self._watcher.join()
            self._watcher = None
        if store := vars(self).pop("store", None):
            store.close()
