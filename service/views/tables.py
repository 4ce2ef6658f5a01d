"""Tables as plain data, which the terminal and the pages each lay out in their own way."""

from collections.abc import Mapping
from typing import Any, NamedTuple

Document = Mapping[str, Any]
"""Any JSON object that a use case returns."""


class Row(NamedTuple):
    cells: list[str]
    share: float | None = None
    """The length of a bar beside the row, from 0 to 1."""
    note: str = ""
    source: Document | None = None
    """The document that the row shows."""


class Table(NamedTuple):
    header: list[str]
    align: str
    """`<` or `>` for each column."""
    rows: list[Row]
    more: str = ""
    """A sentence on the rows that were cut off, if there are any."""
