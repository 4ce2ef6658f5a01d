"""What the store says of a launch's problem, and what this host remembers of it for an outage."""

import logging
import os
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any, NamedTuple

import msgspec
from platformdirs import user_cache_path

from tilewright.analytical.declared.declaration import Declaration
from tilewright.analytical.keys import digest
from tilewright.analytical.model import Tiling
from tilewright.client import Client, connect
from tilewright.errors import AccessError, InputError, NoTilingError, StoreError
from tilewright.service.tokens import READ_VARIABLE, WRITE_VARIABLE

SERVER_VARIABLE = "TILEWRIGHT_SERVER"
_SERVING_TIMEOUT_S = 2
_PAUSE_S = 30
"""How long no launch waits for a store that has failed."""

_log = logging.getLogger("tilewright")


class Advice(NamedTuple):
    tiling: Tiling | None
    is_tuned: bool
    """Whether it was tuned for this very problem, source and toolchain."""
    refused: list[Tiling]
    """The tilings that have failed for this problem, or were withdrawn."""


class Source:
    """A store or a server, as all the kernels of a process share it."""

    def __init__(self, store: Client | str | None, token: str | None) -> None:
        self._store, self._token = store, token
        self.lock = threading.RLock()
        self.paused_until = 0.0
        os.register_at_fork(after_in_child=lambda: setattr(self, "lock", threading.RLock()))

    @cached_property
    def serving(self) -> Client:
        """The client for lookups, which waits only briefly."""
        return self.connect(timeout=_SERVING_TIMEOUT_S)

    def connect(self, **options: Any) -> Client:
        if isinstance(self._store, Client):
            return self._store
        return connect(self._store, token=self._token if self.is_server else None, cache=False, **options)

    @property
    def is_server(self) -> bool:
        return str(self._store).strip().lower().startswith(("http://", "https://"))


def find_source(store: Client | str | None) -> tuple[Source, str]:
    """Return the store that the decorator or the environment names, and a name for it."""
    store = store or os.environ.get(SERVER_VARIABLE) or os.environ.get("TILEWRIGHT_DATABASE_URL") or None
    token = os.environ.get(WRITE_VARIABLE) or os.environ.get(READ_VARIABLE) or None
    return _source(store, token), store if isinstance(store, str) else ""


_source = cache(Source)


class Adviser:
    """Looks up one kernel's problems. No state of the store makes a lookup fail."""

    def __init__(self, store: Client | str | None, declaration: Declaration, filters: dict[str, str]) -> None:
        self.source, store_name = find_source(store)
        self._declaration, self._filters = declaration, filters
        self._folder = user_cache_path("tilewright") / "autotune" / digest(store_name, declaration.name)
        self._has_warned = self._has_declared = False

    def advice(self, problem: Mapping[str, Any]) -> Advice:
        """Return the store's advice, or else the last that this host had. The store counts a miss."""
        with self.source.lock:
            try:
                if time.monotonic() >= self.source.paused_until:
                    return self.fresh_advice(self.source.serving, problem)
            except (StoreError, AccessError, InputError, OSError) as error:
                if isinstance(error, StoreError | OSError):
                    self.source.paused_until = time.monotonic() + _PAUSE_S
                if not self._has_warned:
                    _log.warning("%s runs without the store's advice: %s", self._declaration.name, error)
                self._has_warned = True
        return _read(self._path(problem))

    def fresh_advice(self, client: Client, problem: Mapping[str, Any]) -> Advice:
        """Return the store's advice, and remember it. Raises the store's errors."""
        try:
            advice = self._ask(client, problem)
        except InputError:
            # Only now, so that a fleet with two versions of a kernel does not keep declaring each.
            if self._has_declared:
                raise
            self._has_declared = True
            with suppress(StoreError, AccessError):  # A read-only store still serves the other kernels.
                client.add_kernel(self._declaration.to_json())
            advice = self._ask(client, problem)
        self._remember(problem, advice)
        return advice

    @cached_property
    def suspects(self) -> list[Tiling]:
        """The tilings that this host knows to have failed for some problem of the kernel."""
        found: dict[object, Tiling] = {}
        with suppress(OSError):
            for path in self._folder.glob("*.json"):
                found |= {frozenset(each.items()): each for each in _read(path).refused}
        return list(found.values())

    def _ask(self, client: Client, problem: Mapping[str, Any]) -> Advice:
        name, tiling, is_tuned = self._declaration.name, None, False
        with suppress(NoTilingError):
            result = client.best(name, problem, **self._filters)
            tiling, is_tuned = result.tiling, result.origin == "stored" and not result.stale
        refused = [each for each in client.history(name, problem).refused if each != tiling]
        client.flush()  # An engine is often killed, and then closes nothing.
        return Advice(tiling, is_tuned, refused)

    def _remember(self, problem: Mapping[str, Any], advice: Advice) -> None:
        self.suspects.extend(each for each in advice.refused if each not in self.suspects)
        kept, path = advice if advice.is_tuned else advice._replace(tiling=None), self._path(problem)
        if kept == _read(path):
            return
        with suppress(OSError):
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with NamedTemporaryFile(dir=self._folder, delete=False) as file:
                file.write(msgspec.json.encode(kept))
            Path(file.name).replace(path)

    def _path(self, problem: Mapping[str, Any]) -> Path:
        return self._folder / f"{digest(problem)}.json"


def _read(path: Path) -> Advice:
    try:
        return msgspec.json.decode(path.read_bytes(), type=Advice)
    except (OSError, msgspec.DecodeError):
        return Advice(None, False, [])
