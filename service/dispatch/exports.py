"""Use case: dispatch tables as the text of a file."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tilewright.analytical.errors import InputError
from tilewright.service.exporting import Target
from tilewright.tuner.exporters.dispatch import Document, header, python_module


def as_json(tables: Sequence[Document]) -> Any:
    """Return a lone table as it is, and the tables of several kinds of problem as a list."""
    return tables[0] if len(tables) == 1 else list(tables)


@dataclass(frozen=True)
class Output:
    """A format with its settings. Raises `InputError` for a bad one, before any table is made."""

    format: str
    namespace: str | None = None

    def __post_init__(self) -> None:
        if self.namespace is not None and self.format != "header":
            raise InputError(f"namespace is for format header, not {self.format}")
        Target("header", self.namespace)

    def text(self, tables: Sequence[Document]) -> str:
        if self.format == "header":
            return header(tables, self.namespace or "tilewright")
        return python_module(tables) if self.format == "python" else json.dumps(as_json(tables)) + "\n"
