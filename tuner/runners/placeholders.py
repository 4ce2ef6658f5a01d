"""`{baseM}` and its like, in commands and recipes."""

import re
from collections.abc import Collection, Iterable, Mapping

from tilewright.analytical.errors import InputError
from tilewright.analytical.fields import Value
from tilewright.analytical.model import Tiling
from tilewright.analytical.operator import Operator, Task

# Other braces stay as they are, so C++, JSON and a shell's ${NAME} need no escapes. {{name}} gives {name}.
_PLACEHOLDER = re.compile(r"\{(\{[A-Za-z_]\w*\})\}|(?<!\$)\{([A-Za-z_]\w*)\}")


def values_of(task: Task, tiling: Tiling | None = None, device: int = 0, mode: str = "npu") -> dict[str, str]:
    """Return every placeholder's text. With no tiling, the tiling's fields read 0."""
    chip = task.problem.chip
    host = {"soc": chip.soc, "family": chip.family, "arch": chip.family and f"dav-{chip.traits.npu_arch}"}
    fields = {**task.fields(), **(tiling or dict.fromkeys(task.parameters.names, 0))}
    return {**host, "device": str(device), "mode": mode} | {name: text_of(v) for name, v in fields.items()}


def every_name(operators: Iterable[Operator]) -> list[str]:
    """Return the names of the placeholders that any of these operators has."""
    names = ["soc", "family", "arch", "device", "mode", "op", "chip"]
    for operator in operators:
        names += (each.name for each in (*operator.fields, *operator.all_parameters.fields))
    return list(dict.fromkeys(names))


def text_of(value: Value) -> str:
    """Return a value as a program gets it: flags read 0 or 1, and a field with no value reads 0."""
    return str(int(value or 0) if value is None or isinstance(value, bool) else value)


def names_in(template: str) -> list[str]:
    return [match[2] for match in _PLACEHOLDER.finditer(template) if match[2]]


def require_known(template: str, known: Collection[str]) -> None:
    if unknown := [name for name in names_in(template) if name not in known]:
        raise InputError(f"unknown placeholder {{{unknown[0]}}}; allowed: {', '.join(known)}")


def fill(template: str, values: Mapping[str, str]) -> str:
    require_known(template, values)
    return _PLACEHOLDER.sub(lambda match: match[1] or values[match[2]], template)
