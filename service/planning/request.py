"""What a plan is asked, validated."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tilewright.analytical.catalogue import Catalogue
from tilewright.analytical.chips import DEFAULT_CHIP, Chip
from tilewright.analytical.custom_chips import custom_chip
from tilewright.analytical.errors import InputError
from tilewright.analytical.fields import Field, is_blank
from tilewright.analytical.matmul.operator import MATMUL
from tilewright.service.planning.fields import PLAN_FIELDS, VARIED, listed
from tilewright.service.request import parse_pins, parse_values, refuse_unknown

MAX_VARIANTS = 5000


@dataclass(frozen=True)
class PlanRequest:
    chips: Sequence[Chip]
    names_chip: bool
    varied: Mapping[str, Sequence[Any]]
    """The values of those of `VARIED` that were given."""
    values: Mapping[str, Any]
    """The other fields that were given."""
    pins: Mapping[str, object]
    allow: tuple[str, ...]

    @property
    def variants(self) -> int:
        return len(self.chips) * math.prod(map(len, self.varied.values()))

    def each(self, name: str) -> Sequence[Any]:
        return self.varied.get(name, (None,))

    def given(self, fields: Iterable[Field]) -> dict[str, Any]:
        return {each.name: self.values[each.name] for each in fields if each.name in self.values}

    def refuse(self, fields: Iterable[Field], reason: str) -> None:
        """Raise `InputError` if any of the fields was given.

        An option that would have no effect must not seem to have had one.
        """
        if names := [each.name for each in fields if self.values.get(each.name) or each.name in self.varied]:
            raise InputError(f"{', '.join(names)}: {reason}")


def parse_request(values: Mapping[str, object], catalogue: Catalogue) -> PlanRequest:
    """Return the validated request.

    `values` holds `PLAN_FIELDS`, `chip`, `set` and `allow`, as text or JSON. Raises `InputError`. A chip is a
    name or, for a what-if, a `Chip` or the figures of a chip file.
    """
    refuse_unknown(values, ["chip", *(each.name for each in PLAN_FIELDS), "set", "allow"], "field")
    chips = listed(values.get("chip"), lambda raw: _chip(raw, catalogue))
    if len({chip.name for chip in chips}) < len(chips):
        raise InputError("two chips have the same name; give each its own")
    pins = values.get("set")
    request = PlanRequest(
        chips or [catalogue.find(DEFAULT_CHIP)],
        bool(chips),
        {each.name: found for each in VARIED if (found := listed(values.get(each.name), each.parse))},
        parse_values((each for each in PLAN_FIELDS if each not in VARIED), values),
        MATMUL.all_parameters.parse(pins if isinstance(pins, Mapping) else parse_pins(listed(pins, str))),
        tuple(listed(values.get("allow"), str)),
    )
    check_variants(request.variants)
    return request


def check_variants(count: int) -> None:
    if count > MAX_VARIANTS:
        raise InputError(f"a comparison holds at most {MAX_VARIANTS:,} plans; give fewer values")


def _chip(raw: object, catalogue: Catalogue) -> Chip:
    if isinstance(raw, Mapping):
        raw = custom_chip({**raw, "name": "what-if" if is_blank(raw.get("name")) else raw["name"]}, catalogue)
    if not isinstance(raw, Chip):
        return catalogue.find(raw)
    # Under a known chip's name it would be given that chip's measurements.
    known = any(raw.name.lower() == each.name.lower() for each in catalogue)
    return replace(raw, name=f"{raw.name}-what-if") if known else raw
