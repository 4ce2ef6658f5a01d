"""The parameters of a kernel, and the forms that a tiling takes: text, JSON, a key and a row of integers."""

from collections import namedtuple
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

from tilewright.analytical.errors import InputError
from tilewright.analytical.fields import Field, is_blank, quote
from tilewright.analytical.keys import tiling_key

Tiling = dict[str, Any]
"""A value for each of a kernel's parameters, in their order: an integer, a boolean or a name."""


@dataclass(frozen=True, eq=False)
class Parameters:
    """The fields of one kernel's tilings.

    Searches work on rows of integer codes, in the order of the fields. An integer is its own code, a boolean
    is 0 or 1, and a name is its index in the field's `choices`.
    """

    fields: tuple[Field, ...]
    derived_sizes: Callable[[Mapping[str, Any]], tuple[Any, ...]] = lambda columns: ()
    """Takes columns of codes by name, and returns sizes that matter to the hardware but are no one field."""

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(each.name for each in self.fields)

    def row(self, tiling: Mapping[str, Any]) -> tuple[int, ...]:
        """Return the codes of a tiling."""
        return tuple(each.encode(tiling[each.name]) for each in self.fields)

    def tiling(self, row: Iterable[int]) -> Tiling:
        """Return the tiling that a row of codes stands for."""
        return {each.name: each.decode(code) for each, code in zip(self.fields, row, strict=True)}

    def key(self, tiling: Tiling) -> str:
        """Return the text under which the store keeps a tiling."""
        return tiling_key(self.fields, tiling)

    def whole(self, stored: Mapping[str, Any]) -> Tiling:
        """Return a stored tiling in today's order, with the defaults of the fields that were added since."""
        known = (each for each in self.fields if each.name in stored or each.default is not None)
        return {**{each.name: stored.get(each.name, each.default) for each in known}, **stored}

    def parse(self, values: Mapping[str, object]) -> Tiling:
        """Parse a user's values, named in any letter case, and leave out the blank ones."""
        known = {each.name.lower(): each for each in self.fields}
        tiling = {}
        for name, raw in values.items():
            if (field := known.get(name.strip().lower())) is None:
                raise InputError(f"unknown tiling field {quote(name)}; allowed: {', '.join(self.names)}")
            if not is_blank(raw):
                tiling[field.name] = field.parse(raw)
        return tiling


@cache
def tiling_type(names: tuple[str, ...], requires: tuple[str, ...]) -> type[tuple[Any, ...]]:
    """Return the named tuple of these fields, whose attribute `requires` names the fixes that it needs."""
    members = {"__slots__": (), "requires": requires, "__reduce__": _reduced}
    return type("Tiling", (namedtuple("Tiling", names, rename=True),), members)


def named_tiling(names: tuple[str, ...], requires: tuple[str, ...], values: Iterable[Any]) -> Any:
    return tiling_type(names, requires)(*values)


def _reduced(tiling: Any) -> tuple[Any, ...]:
    """Let `pickle` rebuild a tiling, whose class it cannot import."""
    return named_tiling, (tiling._fields, tiling.requires, tuple(tiling))


def union(kernels: Sequence[Parameters]) -> Parameters:
    """Return the fields of all the kernels. Of two fields with one name, the earlier kernel's stays."""
    fields: dict[str, Field] = {}
    for each in (field for kernel in kernels for field in kernel.fields):
        fields.setdefault(each.name, each)
    return Parameters(tuple(fields.values()), kernels[0].derived_sizes)
