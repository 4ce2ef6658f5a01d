"""One server's last answers, on disk, for the time that it is down. Processes may share the file."""

import hashlib
import json
import logging
import sqlite3
import threading
import time
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec

from tilewright._client.record import Document

_BUSY_SECONDS = 2
_MOST_ANSWERS = 200_000
# With the usual pages of 4 KiB, every few batches would wait for a checkpoint to reach the disk.
_SCHEMA = """
PRAGMA page_size = 16384;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS answers (
    request TEXT PRIMARY KEY, filters TEXT, problem_hash INTEGER, changed_at REAL, document TEXT
);
CREATE INDEX IF NOT EXISTS by_problem ON answers (problem_hash);
"""
_PUT = """
INSERT INTO answers VALUES (?, ?, ?, ?, ?) ON CONFLICT (request)
DO UPDATE SET problem_hash = excluded.problem_hash,
    changed_at = excluded.changed_at, document = excluded.document
WHERE document != excluded.document
"""
_OF_PROBLEM = "SELECT document FROM answers WHERE problem_hash = ? AND filters = ? ORDER BY changed_at DESC"
_TILINGS = "SELECT request, json_extract(document, '$.problem', '$.tiling') FROM answers"

_log = logging.getLogger("tilewright")


class AnswerCache:
    """Safe to share among threads. A cache that cannot be used is logged, and fails no lookup."""

    def __init__(self, folder: Path, url: str) -> None:
        self._path = folder / f"answers-2-{hashlib.sha256(url.encode()).hexdigest()[:16]}.db"
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None

    def put(self, answers: Iterable[tuple[str, str, Document]], filters: str) -> None:
        """Keep each request's answer, which is a result or a failure: in JSON, and decoded."""
        now = time.time()
        rows = [(request, filters, _problem_hash(each), now, text) for request, text, each in answers]
        with self._using() as connection:
            connection.executemany(_PUT, rows)
            connection.execute(
                "DELETE FROM answers WHERE rowid <= (SELECT max(rowid) FROM answers) - ?", (_MOST_ANSWERS,)
            )

    def get(self, request: str) -> Document | None:
        """Return the last answer to this very request."""
        with self._using() as connection:
            for (text,) in connection.execute("SELECT document FROM answers WHERE request = ?", (request,)):
                return dict(json.loads(text))
        return None

    def find(self, subject: Mapping[str, Any], filters: str) -> Document | None:
        """Return the newest answer with this `problem`, `pins` and `allow`, however it was asked for."""
        with self._using() as connection:
            rows = connection.execute(_OF_PROBLEM, (_problem_hash(subject), filters)).fetchall()
            for document in (json.loads(text) for (text,) in rows):
                if all(document.get(name) == subject[name] for name in ("problem", "pins", "allow")):
                    return dict(document)
        return None

    def drop(self, withdrawn: Sequence[Document]) -> None:
        """Forget every answer that gives a withdrawn tiling for its problem, on any chip."""
        by_tiling: dict[frozenset[object], list[Document]] = {}
        for each in withdrawn:
            by_tiling.setdefault(frozenset(each["tiling"].items()), []).append(each["problem"])
        with self._using() as connection:
            for request, text in connection.execute(_TILINGS).fetchall():
                problem, tiling = json.loads(text)
                # Chips of several names share one problem, and an older problem lacks the newer fields.
                if tiling and any(
                    {**problem, **other, "chip": problem["chip"]} == problem
                    for fields, others in by_tiling.items()
                    if fields <= tiling.items()
                    for other in others
                ):
                    connection.execute("DELETE FROM answers WHERE request = ?", (request,))

    def close(self) -> None:
        with self._lock:
            if self._connection:
                self._connection.close()
            self._connection = None

    def _open(self) -> sqlite3.Connection:
        try:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            # Closing any descriptor of a file that SQLite has open would release its locks.
            with suppress(FileExistsError):
                self._path.touch(mode=0o600, exist_ok=False)
            return _connect(str(self._path))
        except (OSError, sqlite3.Error) as error:
            return self._in_memory(error)

    @contextmanager
    def _using(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            self._connection = self._connection or self._open()
            try:
                with self._connection as connection:
                    yield connection
            except sqlite3.Error as error:
                # The file may now hold an answer that the server has replaced.
                self._connection.close()
                self._connection = self._in_memory(error)

    def _in_memory(self, error: Exception) -> sqlite3.Connection:
        _log.warning("Cannot use the cache %s, so answers are kept in memory: %s", self._path, error)
        return _connect(":memory:")


def _problem_hash(document: Mapping[str, Any]) -> int:
    return zlib.crc32(msgspec.json.encode(document.get("problem")))


def _connect(name: str) -> sqlite3.Connection:
    connection = sqlite3.connect(name, _BUSY_SECONDS, check_same_thread=False)
    connection.executescript(_SCHEMA)
    return connection
