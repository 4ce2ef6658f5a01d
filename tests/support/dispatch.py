"""Reading a dispatch table as its documentation describes it, and a small declared kernel."""

from itertools import product

ROWSUM = {
    "name": "rowsum",
    "shape": ["rows", "cols"],
    "rules": ["rows % TALL == 0"],
    "parameters": {"TALL": [1, 2, 4, 8], "WIDE": [32, 64, 128]},
}


def rowsum_us(problem, tiling):
    return 5 + problem["rows"] / tiling["TALL"] * (1 + abs(tiling["WIDE"] - 64) / 64)


def served(table):
    """Return the variant of each shape, by its varying sizes. No shape may be in two ranges."""
    found = {}
    for each in table["ranges"]:
        ends = (each["from"], each["to"], each.get("step", 1))
        low, high, step = (end if isinstance(end, list) else [end] * len(table["sizes"]) for end in ends)
        for shape in product(*(range(a, b + 1, c) for a, b, c in zip(low, high, step, strict=True))):
            assert shape not in found
            found[shape] = each["variant"]
    return found


def tiling_at(table, shape):
    """Return the whole tiling of a shape, from the table's launches."""
    launches, sizes = table["launches"], dict(zip(table["sizes"], shape, strict=True))
    *others, last = (sizes[name] for name in launches["keys"])
    rank = len(others)
    (row,) = (
        each for each in launches["rows"] if each[:rank] == others and each[rank] <= last <= each[rank + 1]
    )
    values = zip(launches["fields"], row[rank + 3 : len(row) - len(launches["settings"])], strict=True)
    return table["variants"][row[rank + 2]] | {
        name: each or sizes[launches["whole"][name]] for name, each in values
    }
