"""What the decorator reads from a Triton kernel's Python function and from the arguments of a launch."""

import hashlib
import inspect
import re
import textwrap
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from enum import Enum
from pathlib import Path
from types import FunctionType
from typing import Any

from tilewright.analytical.errors import InputError

Arguments = dict[str, Any]
"""A launch's arguments and options, by name."""


def python_function(kernel: Any) -> FunctionType | None:
    """Return the function beneath `triton.jit` and any wrappers around it, or None if this is no kernel."""
    inner = getattr(kernel, "fn", None) if hasattr(kernel, "run") else None
    return inner if inner is None or isinstance(inner, FunctionType) else python_function(inner)


def store_name(function: FunctionType) -> str:
    """Return a kernel's default name in the store, from those of its package, its file and its function."""
    # Unlike `__module__`, these are the same whether the file is imported or run with `python -m`.
    package, file = function.__globals__.get("__package__"), Path(function.__code__.co_filename).stem
    whole = ".".join(filter(None, [package, file, function.__qualname__.replace(".<locals>", "")]))
    name = re.sub(r"\W", "_", whole, flags=re.A)
    if len(name) > 64 or not whole.isascii():
        name = f"{name[-55:]}_{zlib.crc32(whole.encode(errors='replace')):08x}"
    return name.lstrip("0123456789")


def source_digest(function: FunctionType) -> str:
    """Return a hash of the source of a kernel and of the kernels that it calls, without their decorators."""
    functions, text = [function], ""
    for each in functions:
        with suppress(OSError):  # A function typed at a prompt has no source.
            text += ("\n" + textwrap.dedent(inspect.getsource(each))).partition("\ndef ")[2]
        for name in each.__code__.co_names:
            if (called := python_function(each.__globals__.get(name))) and called not in functions:
                functions.append(called)
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]


def defaults_of(function: FunctionType) -> Arguments:
    """Return the default of each of the function's parameters, or None for one that has no default."""
    parameters = inspect.signature(function).parameters.values()
    return {each.name: None if each.default is each.empty else each.default for each in parameters}


def key_function(function: FunctionType, key: Sequence[str]) -> Callable[..., tuple[Any, ...]]:
    """Return a function of a launch's arguments that gives the key's values, the dtypes and the options.

    It is generated with the kernel's own signature, so that Python binds the arguments. Only the names of
    the function's parameters enter its source.
    """
    parameters = inspect.signature(function).parameters
    values = [name for name in parameters if name in key]
    dtypes = [
        f"__getattr({name}, 'dtype', None)"
        for name, each in parameters.items()
        if "constexpr" not in str(each.annotation)
    ]
    items = ", ".join([*values, *dtypes, "__options and (*__options.items(),) or None"])
    made = eval(f"lambda {', '.join([*parameters, '**__options'])}: ({items},)", {"__getattr": getattr})
    made.__defaults__, made.__qualname__ = tuple(defaults_of(function).values()), function.__name__
    return made  # type: ignore[no-any-return]


def tensors_in(value: Any) -> Iterator[Any]:
    """Yield the tensors of an argument, which may be a tuple, a tensor descriptor or a reinterpretation."""
    if isinstance(value, tuple):
        for each in value:
            yield from tensors_in(each)
    elif hasattr(value, "untyped_storage"):
        yield value
    elif hasattr(getattr(value, "base", None), "untyped_storage"):
        yield value.base


def stable_text(value: Any) -> str:
    """Return a value as text that is the same in every process. A tensor counts as its dtype."""
    value = getattr(value, "value", value) if not isinstance(value, Enum) else value.name  # `tl.constexpr`
    if isinstance(value, tuple | list):
        return f"({', '.join(map(stable_text, value))})"
    if isinstance(value, Mapping):
        return stable_text(sorted(value.items()))
    if hasattr(value, "data_ptr"):
        return str(value.dtype)
    if function := python_function(value) or (value if inspect.isroutine(value) else None):
        return str(function.__qualname__)
    # The default text of an object holds its address.
    return type(value).__qualname__ if str(value) == object.__repr__(value) else str(value)


def check_names(option: str, names: Sequence[str] | None, function: FunctionType) -> tuple[str, ...]:
    """Return an option's list of the kernel's arguments. Raises `InputError` for a name that is none."""
    names = (names,) if isinstance(names, str) else tuple(names or ())
    if unknown := [name for name in names if name not in inspect.signature(function).parameters]:
        raise InputError(f"{option}: {function.__name__} has no argument {unknown[0]!r}")
    return names
