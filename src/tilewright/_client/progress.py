"""A progress bar for a notebook or a terminal."""

import sys
from typing import Any

from tqdm import tqdm


def progress_bar(title: str, total: int, shown: bool | None) -> Any:
    """Return a bar that counts problems. Unless `shown` decides, a log file gets none."""
    if shown is None:
        shown = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
    # A bar of text needs no widget extension, and stays in the saved notebook.
    return tqdm(desc=title, total=total, unit="problem", disable=not shown, miniters=0)
