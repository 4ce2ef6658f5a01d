"""A caller's arguments as the JSON values that the use cases read, wherever those run."""

import json
from collections.abc import Iterable, Mapping, Sequence
from numbers import Number
from typing import Any, SupportsIndex
from urllib.parse import quote

from tilewright.analytical.catalogue import Catalogue
from tilewright.errors import InputError
from tilewright.service.request import FILTER_FIELDS, Options, parse_options, refuse_unknown

Problem = str | Mapping[str, Any] | Sequence[SupportsIndex]
"""A SHAPE such as `128x7168x2048`, its sizes, or a problem's fields."""

Values = dict[str, Any]


def _as_json(value: Any) -> Any:
    if hasattr(value, "tolist"):  # A number or an array of numpy's or torch's.
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    return list(value) if isinstance(value, Iterable) else str(value)


_encode = json.JSONEncoder(default=_as_json, separators=(",", ":")).encode


def to_text(value: object) -> str:
    """Return the value in JSON. Raises `InputError`."""
    try:
        return _encode(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"arguments must be numbers, text, lists or mappings by name: {error}") from None


def plain(value: object) -> Any:
    """Return the value as a server would receive it."""
    return json.loads(to_text(value))


def named(options: Values, **more: object) -> Values:
    """Return keyword arguments under the names that requests use, in which `pins` is `set`."""
    if "pins" in options:
        if options.get("set") is not None:
            raise InputError("give pins or set, not both")
        options["set"] = options.pop("pins")
    if not more:
        return options
    if twice := options.keys() & more.keys():
        raise InputError(f"{min(twice)} is given twice")
    return options | more


def listed(problems: object) -> tuple[list[Any], bool]:
    """Return the problems as a list, and whether the caller gave one alone. None is one, in the options."""
    if problems is None:
        return [{}], True
    if isinstance(problems, str | Mapping) or not isinstance(problems, Iterable):
        return [problems], True
    items = list(problems)
    return ([items], True) if items and isinstance(items[0], Number) else (items, False)


def parse_request(op: str, values: Values, catalogue: Catalogue, filters: bool = True) -> Options:
    """Return what the values say of an operator's problems. Raises `InputError`, as for an unknown name."""
    fields = (*catalogue.operator(op).fields, *(FILTER_FIELDS if filters else ()))
    refuse_unknown(values, [*(each.name for each in fields), "chip", "set", "allow"], "field")
    return parse_options({**values, "op": op}, catalogue)


def path_part(name: object) -> str:
    """Return a caller's text as one segment of a URL's path, which it cannot leave."""
    return quote(str(name).replace("/", " ").replace(".", " ") or " ", safe="", errors="replace")
