"""Our names for the columns of a user's table."""

import re
from collections.abc import Collection, Iterable
from functools import lru_cache

from tilewright.analytical.errors import InputError
from tilewright.analytical.operators import OPERATORS

SHAPE_FIELDS = [operator.shape_fields for operator in OPERATORS.values()]
TIME_COLUMNS = ("task_us", "aicore_us", "mac_us", "vec_us", "mte1_us", "mte2_us", "mte3_us", "fixpipe_us")

_THIRD_SIZES = {"inner", "inner_dim", "depth"}
_FIELDS = [field for each in OPERATORS.values() for field in (*each.fields, *each.tiling_fields)]
NUMERIC = frozenset((*TIME_COLUMNS, *(each.name for each in _FIELDS if each.kind != "string")))
KNOWN = NUMERIC | {"op", "chip", "shape", "group", "id", *(each.name for each in _FIELDS)}


def _words(title: str) -> list[str]:
    return re.findall(r"[^\W_]+", title.casefold().replace("\u03bc", "u").replace("\u00d7", "x"))


_SPELLINGS = {
    "shapes": "shape",
    "datatype": "dtype",
    "outputdtype": "out_dtype",
    "soc": "chip",
    "socversion": "chip",
    **{f"{lead}{'x'.join(each).lower()}": "shape" for each in SHAPE_FIELDS for lead in ("", "shape")},
    **{"".join(_words(name)): name for name in KNOWN},
}


@lru_cache(maxsize=1024)
def column_name(title: str) -> str:
    """Our name for a column, whatever its case and spacing; for any other column, its title in snake case."""
    if len(title) > 200:
        return ""
    words = _words(title)
    if name := _SPELLINGS.get("".join(words)):
        return name
    # "M (tokens)" is M, but the remark in "shape (KxNxM)" changes the meaning.
    name = _SPELLINGS.get("".join(_words(re.sub(r"[(\[][^()\[\]]*[)\]]\s*$", "", title))))
    return name if name and name != "shape" else "_".join(words)


def name_columns(titles: Iterable[str], where: str) -> list[str]:
    """A name per column; empty for one that has no title, or that repeats a title which is not ours."""
    names: list[str] = []
    seen: dict[str, int] = {}
    for position, name in enumerate(map(column_name, titles), 1):
        if name in seen and name in KNOWN:
            raise InputError(f"{where}: columns {seen[name]} and {position} are both {name}; remove one")
        names.append("" if name in seen else name)
        seen[name] = position
    # Rows and columns alone are a swiglu's; with a third size, a matmul was meant.
    if seen.keys() >= {"rows", "cols"} and seen.keys() & _THIRD_SIZES and not seen.keys() & {"op", "K"}:
        raise InputError(f"{where}: the header has no column M, N, K; for swiglu, add a column op")
    return names


def missing_columns(names: Collection[str]) -> list[str]:
    """What these columns lack to give a shape, for the operator that they come nearest to."""
    if "shape" in names:
        return []
    nearest = max(SHAPE_FIELDS, key=lambda fields: sum(each in names for each in fields) / len(fields))
    return [each for each in nearest if each not in names]
