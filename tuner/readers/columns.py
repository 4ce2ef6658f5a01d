"""Our names for the columns of a user's table."""

import re
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache

from tilewright.analytical.errors import InputError
from tilewright.analytical.operator import Operator

TIME_COLUMNS = ("task_us", "aicore_us", "mac_us", "vec_us", "mte1_us", "mte2_us", "mte3_us", "fixpipe_us")

_MAX_TITLES = 10_000
_THIRD_SIZES = {"inner", "inner_dim", "depth"}
_SYNONYMS = {
    "shapes": "shape",
    "形状": "shape",
    "尺寸": "shape",
    **{
        spelling.format(size.lower()): size
        for size in "MNK"
        for spelling in ("{}维度", "{}轴", "{}dim", "dim{}", "{}size")
    },
}


def words(title: str) -> list[str]:
    """Return the words of a column's title, in lower case."""
    return re.findall(r"[^\W_]+", title.casefold().replace("\u03bc", "u").replace("\u00d7", "x"))


class Columns:
    """The columns that some operators know. Of two spellings, a built-in's wins, then the later's."""

    def __init__(self, operators: Collection[Operator]) -> None:
        # Declaring a kernel must not change how others' tables are read. `Catalogue.task` respells its names.
        ranked = sorted(operators, key=lambda each: not each.declaration)
        fields = [field for each in ranked for field in (*each.fields, *each.all_parameters.fields)]
        self.shapes = [each.shape_fields for each in operators]
        self.sizes = {name for shape in self.shapes for name in shape}
        self.numeric = {*TIME_COLUMNS, *(each.name for each in fields if each.kind != "string")}
        names = [*TIME_COLUMNS, "op", "chip", "shape", "group", "id", *(each.name for each in fields)]
        self.known = set(names)
        self._spellings = {
            **_SYNONYMS,
            **{lead + "x".join(each).lower(): "shape" for each in self.shapes for lead in ("", "shape")},
            **{"".join(words(name)): name for name in names},
        }
        declared = [each for each in operators if each.declaration]
        of_problems = {"".join(words(field.name)): field.name for each in ranked for field in each.fields}
        self._lookalikes = {
            name
            for each in declared
            for name in each.parameters.names
            if of_problems.get("".join(words(name)), name) != name
        }
        """Declared parameters that are spelt like a problem's field, as ROWS is like rows."""
        self._spellings |= {key: of_problems[key] for key in map("".join, map(words, self._lookalikes))}
        self._column_shapes = [tuple(map(self._name, each)) for each in self.shapes]
        self.titles: dict[str, str] = {}
        """By name: the title of each column that has been read, as it was written."""
        self.name = lru_cache(maxsize=1024)(self._name)
        self.expected = (
            f"give the columns {' or '.join(', '.join(each) for each in self.shapes)}, "
            f"a shape column, or one MxNxK a line"
        )

    def _name(self, title: str) -> str:
        """Return our name for a column, whatever its case and spacing, or else its title in snake case."""
        if len(title) > 200:
            return ""
        if name := self._spellings.get("".join(words(title))):
            return name
        # "M (tokens)" is M, but the remarks in "shape (KxNxM)" and "task_us (ms)" change the meaning.
        name = self._spellings.get("".join(words(re.sub(r"[(\[][^()\[\]]*[)\]]\s*$", "", title))))
        return name if name and name not in ("shape", *TIME_COLUMNS) else "_".join(words(title))

    def exact_names(self, titles: Sequence[str]) -> list[str]:
        """Return `name` of each title. A parameter that looks like another column's field stays apart."""
        names = list(map(self.name, titles))
        if len(self.titles) < _MAX_TITLES:
            self.titles |= zip(names, titles, strict=True)
        if self._lookalikes.isdisjoint(titles):
            return names
        taken = {name for title, name in zip(titles, names, strict=True) if title not in self._lookalikes}
        return [
            title if title in self._lookalikes and name in taken else name
            for title, name in zip(titles, names, strict=True)
        ]

    def names(self, titles: Iterable[str], where: str) -> list[str]:
        """Return a name for each column. One with no title, or an unknown repeat, is named by its place."""
        names: list[str] = []
        seen: dict[str, int] = {}
        for position, name in enumerate(self.exact_names([each.strip() for each in titles]), 1):
            if name in seen and name in self.known:
                raise InputError(f"{where}: columns {seen[name]} and {position} are both {name}; remove one")
            names.append(name if name and name not in seen else f"column {position}")
            seen[name] = position
        # Rows and columns alone are a swiglu's; with a third size, a matmul was meant.
        third_sizes = seen.keys() & _THIRD_SIZES - self.known
        if seen.keys() >= {"rows", "cols"} and third_sizes and not seen.keys() & {"op", "K"}:
            raise InputError(f"{where}: the header has no column M, N, K; for swiglu, add a column op")
        return names

    def missing(self, names: Collection[str]) -> list[str]:
        """Return what these columns lack to give a shape, for the operator that they come nearest to."""
        if "shape" in names:
            return []
        nearest = max(
            self._column_shapes, key=lambda fields: sum(each in names for each in fields) / len(fields)
        )
        return [each for each in nearest if each not in names]
