"""Fields as form controls, and reading the forms that carry a file."""

from collections.abc import AsyncIterator, Collection, Iterable
from contextlib import asynccontextmanager
from dataclasses import replace
from io import BytesIO
from typing import BinaryIO, NamedTuple

from fastapi import Request
from starlette.datastructures import UploadFile

from tilewright.analytical.catalogue import Catalogue
from tilewright.analytical.chips import DEFAULT_CHIP
from tilewright.analytical.errors import InputError
from tilewright.analytical.fields import Field
from tilewright.analytical.operator import Operator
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


def chip_menu(catalogue: Catalogue) -> Field:
    return with_menus([CHIP_FIELD.with_default(DEFAULT_CHIP)], catalogue)[0]


def allow_field(operators: Iterable[Operator]) -> list[Field]:
    """Return a list of the field `allow`, or an empty list if the operators have no allowances."""
    names = ", ".join(name for each in operators for name in each.allowances)
    return [text_field("allow", f"Also search any of: {names}.")] if names else []


class Upload(NamedTuple):
    values: dict[str, str]
    """The form's other fields."""
    text: str
    file: UploadFile | None

    def source(self) -> tuple[BinaryIO, str]:
        """Return the chosen file or else the typed text, and a name for messages. Raises `InputError`."""
        if self.file:
            return self.file.file, self.file.filename or ""
        if not self.text.strip():
            raise InputError("choose a file, or type into the box")
        return BytesIO(self.text.encode(errors="replace")), "typed text"


@asynccontextmanager
async def uploaded(request: Request, known: Collection[str]) -> AsyncIterator[Upload]:
    """Read a form that has a `file`, a `text` and any of `known`."""
    async with requests.uploaded(request, [*known, "text"]) as (values, file):
        text = values.pop("text", "")
        yield Upload(values, text, file if file and file.filename else None)
