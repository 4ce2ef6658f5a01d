"""The base of every typed result: a read-only view of a use case's document."""

from collections.abc import Callable
from copy import deepcopy
from datetime import datetime
from enum import Enum
from types import UnionType
from typing import TYPE_CHECKING, Any, ClassVar, get_args, get_origin, get_type_hints

Document = dict[str, Any]


class Record:
    """A subclass only annotates its fields. Each is converted when it is read, so a lookup pays for no more.

    An annotated field that the document lacks is None, False or empty. A field that is not annotated, such
    as one from a newer server, can be read as well.
    """

    __slots__ = ("_document",)
    _document: Document
    _readers: ClassVar[dict[str, Callable[[Any], Any]]] = {}

    def __init_subclass__(cls) -> None:
        hints = get_type_hints(cls, localns={cls.__name__: cls})
        cls._readers = {name: _reader(hint) for name, hint in hints.items() if not name.startswith("_")}

    def __init__(self, document: Document) -> None:
        object.__setattr__(self, "_document", document)

    def to_dict(self) -> Document:
        """Return the fields as plain values, as `--json` and the REST API give them."""
        return deepcopy(self._document)

    # A type checker must not see these, or it would accept any misspelt field.
    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if read := self._readers.get(name):
                return read(self._document.get(name))
            if name in self._document:
                return self._document[name]
            raise AttributeError(f"{type(self).__name__} has no field {name!r}")

        def __setattr__(self, name: str, value: object) -> None:
            raise AttributeError(f"{type(self).__name__} is read-only")

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *self._readers, *self._document})

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and other._document == self._document

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self._document,)

    def __repr__(self) -> str:
        names = (name for name in self._readers if self._document.get(name))
        return f"{type(self).__name__}({', '.join(f'{name}={getattr(self, name)!r}' for name in names)})"


def _reader(hint: Any) -> Callable[[Any], Any]:
    """Return the function that makes a value of this type from a JSON value, or from None."""
    origin = get_origin(hint)
    if origin is UnionType:
        present = _reader(get_args(hint)[0])
        return lambda value: None if value is None else present(value)
    if origin is list:
        item = _reader(get_args(hint)[0])
        return lambda value: [item(each) for each in value or ()]
    if origin is dict and isinstance(inner := get_args(hint)[1], type) and issubclass(inner, Record):
        return lambda value: {key: inner(each) for key, each in (value or {}).items()}
    if origin is dict:
        return lambda value: dict(value or ())
    if hint is datetime:
        return datetime.fromisoformat
    if isinstance(hint, type) and issubclass(hint, Record | Enum | bool):
        return hint
    return lambda value: value
