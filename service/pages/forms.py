"""Fields as form controls, and reading the forms that carry a file."""

from collections.abc import AsyncIterator, Collection, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import replace
from io import BytesIO
from typing import BinaryIO, NamedTuple

from fastapi import Request

from tilewright.analytical.catalogue import Catalogue
from tilewright.analytical.chips import DEFAULT_CHIP
from tilewright.analytical.errors import InputError
from tilewright.analytical.fields import Field
from tilewright.analytical.operator import Operator
from tilewright.service.pages import uploads
from tilewright.service.request import CHIP_FIELD, text_field
from tilewright.service.web import requests

_MENUS = ("dtype", "kernel")
PINS_FIELD = text_field("set", "Pinned tiling fields, as FIELD=N with commas between.")


def with_menus(fields: Iterable[Field], catalogue: Catalogue) -> list[Field]:
    """Return the fields, with the catalogue's choices for a chip, dtype or kernel that lists none itself."""
    menus = {"chip": tuple(each.name for each in catalogue)}
    for name in _MENUS:
        owners = catalogue.problem_fields[name].values()
        menus[name] = tuple(dict.fromkeys(choice for each in owners for choice in each.choices))
    return [replace(each, choices=each.choices or menus.get(each.name, ())) for each in fields]


def chip_menu(catalogue: Catalogue, blank: str = "automatic") -> Field:
    """Return the field `chip`. `blank` is what the menu calls making no choice."""
    help = f"Default: the chip that a profile shows, else {DEFAULT_CHIP}."
    return with_menus([replace(CHIP_FIELD, help=help, default=blank)], catalogue)[0]


def allow_field(operators: Iterable[Operator]) -> list[Field]:
    """Return a list of the field `allow`, or an empty list if the operators have no allowances."""
    names = ", ".join(name for each in operators for name in each.allowances)
    return [text_field("allow", f"Also search any of: {names}.")] if names else []


class Upload(NamedTuple):
    """A form that takes typed text or a file."""

    values: dict[str, str]
    """The form's other fields."""
    text: str = ""
    file: BinaryIO | None = None
    name: str = ""
    """The file's name, which is only ever shown."""
    key: str = ""
    """That under which the server keeps the file, if it does."""
    fault: str = ""
    """Why it has no input to give, if something was given all the same."""

    @property
    def has_input(self) -> bool:
        return bool(self.file or self.text.strip() or self.fault)

    def source(self) -> tuple[BinaryIO, str]:
        """Return the file or the typed text, and a name for messages. Raises `InputError`."""
        if self.fault or not self.has_input:
            raise InputError(self.fault or "choose a file, or type into the box")
        if self.file:
            return self.file, self.name
        return BytesIO(self.text.encode(errors="replace")), "typed text"

    def kept(self) -> "Upload":
        """Return the form with its file kept on the server, so that the next page can offer it again."""
        if self.key or not self.file:
            return self
        return self._replace(key=uploads.keep(self.file, self.name))


@contextmanager
def reopened(values: dict[str, str], key: str) -> Iterator[Upload]:
    """Give a form whose file the server has kept."""
    try:
        file, name = uploads.reopen(key)
    except InputError as error:
        yield Upload(values, fault=str(error))
        return
    with file:
        yield Upload(values, "", file, name, key)


@asynccontextmanager
async def uploaded(request: Request, known: Collection[str]) -> AsyncIterator[Upload]:
    """Read a form that has any of `known`, and a `file`, a `text` or the key of an earlier `upload`."""
    async with requests.uploaded(request, [*known, "text", "upload"]) as (values, file):
        text, key = values.pop("text", ""), values.pop("upload", "")
        if file and file.filename and text.strip():
            yield Upload(values, text, fault="there is both typed text and a file; give only one of them")
        elif file and file.filename:
            yield Upload(values, "", file.file, file.filename)
        elif key and not text.strip():
            with reopened(values, key) as form:
                yield form
        else:
            yield Upload(values, text)
