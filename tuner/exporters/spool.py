"""Keeping a large export on disk while it is made, so that its memory does not grow with the store."""

import codecs
import sqlite3
import weakref
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from tempfile import SpooledTemporaryFile

_IN_MEMORY_BYTES = 1 << 20


class SpooledText:
    """A text in a temporary file. It is encoded with `surrogateescape`: a patch keeps its source's bytes."""

    def __init__(self, pieces: Iterable[str]) -> None:
        self._file = SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115 - it lives as long as this object
        weakref.finalize(self, self._file.close)
        self.size = sum(self._file.write(each.encode(errors="surrogateescape")) for each in pieces)

    def chunks(self) -> Iterator[bytes]:
        self._file.seek(0)
        yield from iter(partial(self._file.read, _IN_MEMORY_BYTES), b"")

    def pieces(self) -> Iterator[str]:
        return codecs.iterdecode(self.chunks(), "utf-8", "surrogateescape")

    def __str__(self) -> str:
        return "".join(self.pieces())


class SortedRows:
    """The lines of several tables, which come back in the order of their shapes. Close it after use."""

    def __init__(self) -> None:
        # With no name, SQLite makes a temporary database that goes to disk once it outgrows its cache.
        self._database = sqlite3.connect("")
        self._database.execute("CREATE TABLE rows (kind, sizes, line, PRIMARY KEY (kind, sizes))")

    def add(self, kind: str, sizes: Sequence[int], line: str) -> None:
        key = b"".join(size.to_bytes(8) for size in sizes)
        self._database.execute("INSERT OR REPLACE INTO rows VALUES (?, ?, ?)", (kind, key, line))

    def of(self, kind: str) -> Iterator[str]:
        query = "SELECT line FROM rows WHERE kind = ? ORDER BY sizes"
        return (line for (line,) in self._database.execute(query, (kind,)))

    def close(self) -> None:
        self._database.close()
