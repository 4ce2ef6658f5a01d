"""Fields as form controls, and reading the forms that carry a file."""

from collections.abc import AsyncIterator, Collection, Iterable
from contextlib import asynccontextmanager
from dataclasses import replace
from io import BytesIO
from typing import BinaryIO, NamedTuple

from fastapi import Request
from starlette.datastructures import UploadFile

from tilewright.analytical.catalogue import Catalogue
from tilewright.analytical.errors import InputError
from tilewright.analytical.fields import Field
from tilewright.analytical.operator import Operator
from tilewright.service.jobs.settings import MAX_UPLOAD_BYTES
from tilewright.service.request import CHIP_FIELD, text_field
from tilewright.service.web.requests import gathered, limited

MAX_TEXT_BYTES = 1 << 20
"""Starlette's limit on a field that is not a file."""

PINS_FIELD = text_field("set", "Pinned tiling fields, as FIELD=N with commas between.")


def chip_menu(chips: Catalogue) -> Field:
    return replace(CHIP_FIELD, choices=tuple(each.name for each in chips))


def shared_menu(name: str) -> Field:
    """A field with the choices of every operator that has it."""
    owners = Catalogue().problem_fields[name].values()
    choices = tuple(dict.fromkeys(choice for each in owners for choice in each.choices))
    return replace(next(iter(owners)), help="For the rows that do not name their own.", choices=choices)


def allow_field(operators: Iterable[Operator]) -> list[Field]:
    """None, if the operators have no allowances."""
    names = ", ".join(name for each in operators for name in each.allowances)
    return [text_field("allow", f"Also search any of: {names}.")] if names else []


class Upload(NamedTuple):
    values: dict[str, str]
    """The form's other fields."""
    text: str
    file: UploadFile | None

    def source(self) -> tuple[BinaryIO, str]:
        """The chosen file, else the typed text, and a name for messages. Raises `InputError`."""
        if self.file:
            return self.file.file, self.file.filename or ""
        if not self.text.strip():
            raise InputError("choose a file, or type into the box")
        return BytesIO(self.text.encode(errors="replace")), "typed text"


@asynccontextmanager
async def uploaded(request: Request, known: Collection[str]) -> AsyncIterator[Upload]:
    """A form that has a `file`, a `text` and any of `known`."""
    too_large = f"an upload holds at most {MAX_UPLOAD_BYTES >> 20} MB; the command line reads any size"
    async with limited(request, MAX_UPLOAD_BYTES + MAX_TEXT_BYTES, too_large).form(max_files=1) as form:
        given = ((name, str(value)) for name, value in form.multi_items() if name != "file" and value)
        values, file = gathered(given, [*known, "text"]), form.get("file")
        text = values.pop("text", "")
        yield Upload(values, text, file if isinstance(file, UploadFile) and file.filename else None)
