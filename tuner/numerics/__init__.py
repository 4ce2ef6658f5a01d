"""Inputs for a problem, and the check of a kernel's output."""

import errno
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from tilewright.analytical.chips import Chip
from tilewright.analytical.errors import InputError
from tilewright.analytical.operator import Task
from tilewright.tuner.operators import modules


@dataclass(frozen=True)
class Case:
    inputs: Mapping[str, Path]
    """Raw little-endian files, by tensor name. A recipe says where its program reads each."""
    outputs: tuple[str, ...]
    """The names of the tensors that the kernel writes."""
    check: Callable[[Mapping[str, Path]], str | None]
    """Takes an existing file for each output, of any size. Gives None, or one line on what is wrong."""


def make_case(task: Task, directory: Path) -> Case:
    """Write a problem's inputs into an empty directory; the same problem always gets the same.

    Raises `InputError` if such a problem cannot be checked.
    """
    if (module := modules("numerics").get(task.operator.name)) is None:
        raise InputError(f"{task.operator.name} has no numerics; give the recipe its own `verify` command")
    case: Case = module.make_case(task, directory)
    return case


def require_room(chip: Chip, tensor_bytes: float, directory: Path, reference_bytes: int = 0) -> None:
    """Raise an error, before anything is written, unless the chip and the disk have room for the tensors."""
    needed = f"the tensors take {tensor_bytes / 2**30:,.1f} GiB"
    if tensor_bytes > chip.hbm_gib * 2**30:
        raise InputError(f"{needed}, and {chip.name} has {chip.hbm_gib:g}; split the problem")
    if tensor_bytes + reference_bytes > shutil.disk_usage(directory).free:
        raise OSError(errno.ENOSPC, f"no space left, as {needed}")
