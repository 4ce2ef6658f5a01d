"""What the tuner knows of each operator, in a folder of the operator's name. Every part is optional.

- `numerics.py` has `make_case(task, directory)`, with which a device's output is checked.
- `export.py` has `snippet(task, tiling)`, and `derived(task, tiling)` with its keys in `DERIVED`. It may
  have `shape_constants(task, tiling)`, with its keys in `SHAPE_CONSTANTS`, for a table of exact shapes, and
  `range_constants(task, tiling)` for a variant of a dispatch table.
- `profile.py` has `READERS`, which turn the kernels of a profile into problems.
"""

from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Literal


@cache
def modules(part: Literal["numerics", "export", "profile"]) -> dict[str, ModuleType]:
    """Import one part of every operator that has it, and return the modules by the operator's name."""
    names = sorted(path.parent.name for path in Path(__file__).parent.glob(f"*/{part}.py"))
    return {name: import_module(f"{__name__}.{name}.{part}") for name in names}
