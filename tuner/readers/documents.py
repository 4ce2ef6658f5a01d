"""The rows of a JSON document, or of one document a line."""

import json
import re
from collections.abc import Iterator
from typing import Any

from tilewright.analytical.errors import InputError
from tilewright.analytical.fields import quote
from tilewright.tuner.readers.columns import Columns

MAX_JSON_CHARS = 256 << 20

# JSON under a comment or a fence is invalid, but is best refused as JSON.
_START = re.compile(r"""(?:\s*(?://|```).*\n)*\s*(\{\s*["'}]|\[\s*([\[{"'\]]|\d+\s*,))""")
_SPACE = re.compile(r"\s*")
# The later wins: a declared parameter ROWS is read as `rows`, which the problem may have too.
_NESTED = ("tiling", "problem")
_LISTS = ("shape", "results")


def is_json(start: str) -> bool:
    """Return whether a file that starts like this is JSON, and not a title in brackets."""
    return _START.match(start) is not None


def json_rows(text: str, name: str, columns: Columns) -> Iterator[dict[str, str]]:
    if len(text) > MAX_JSON_CHARS:
        raise InputError(f"{name} holds over {MAX_JSON_CHARS >> 20} MiB of JSON; split it, or use CSV")
    for document in _documents(text, name, columns):
        shared: dict[str, str] = {}
        items = document if _is_list(document) else [document]
        if isinstance(document, dict) and (key := next((k for k in _LISTS if _is_list(document.get(k))), "")):
            items = document.pop(key)
            # As in a job's request, the fields beside the list hold for all of it.
            shared = _values(document, columns)
        for item in items:
            yield shared | (_values(item, columns) if isinstance(item, dict) else {"shape": _shape(item)})


def _documents(text: str, name: str, columns: Columns) -> Iterator[Any]:
    def named(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        members: dict[str, Any] = {}
        for key, (title, value) in zip(
            columns.exact_names([title for title, _ in pairs]), pairs, strict=True
        ):
            if key in members and key in columns.known:
                raise InputError(f"{name}: an object gives {key} twice, once as {quote(title)}; remove one")
            members[key] = value
        return members

    # Numbers stay as they were written: their fields parse them.
    decoder = json.JSONDecoder(object_pairs_hook=named, parse_int=_Number, parse_float=_Number)
    at = 0
    while (space := _SPACE.match(text, at)) and space.end() < len(text):
        try:
            document, at = decoder.raw_decode(text, space.end())
        except json.JSONDecodeError as error:
            raise InputError(f"{name}, line {error.lineno}: not valid JSON: {error.msg}") from None
        except RecursionError:
            raise InputError(f"{name}: the JSON is nested too deeply to be a list of shapes") from None
        yield document


class _Number(str):
    __slots__ = ()


def _is_list(value: object) -> bool:
    """Return whether a value is a list of rows, as opposed to the sizes of one shape."""
    return isinstance(value, list) and not (value and isinstance(value[0], _Number))


def _values(item: dict[str, Any], columns: Columns) -> dict[str, str]:
    members = dict(item)
    for key in _NESTED:
        if isinstance(item.get(key), dict):
            members |= item[key]
    if "problem" not in item:
        # Anyone else's nested fields become columns, so that none that changes the problem goes unseen.
        nested = {key: value for key, value in item.items() if isinstance(value, dict) and key != "tiling"}
        for key in nested.keys() - columns.known:
            members |= {f"{key}.{name}": value for name, value in nested[key].items()}
    return {
        key: _shape(value) if key == "shape" else _text(value)
        for key, value in members.items()
        if value is not None and (key in columns.known or not isinstance(value, dict | list))
    }


def _shape(value: object) -> str:
    return "x".join(map(_text, value)) if isinstance(value, list) else _text(value)


def _text(value: object) -> str:
    if isinstance(value, dict | list):
        return "{...}" if isinstance(value, dict) else "[...]"
    # JSON can spell half of a surrogate pair, which no terminal or database takes.
    return str(value).strip().encode(errors="backslashreplace").decode()
