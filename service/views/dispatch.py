"""A dispatch table as sentences and tables."""

from tilewright.service.views.tables import Document, Row, Table
from tilewright.tuner.exporters.dispatch import REFERENCES

_USUAL = {"groups": 1, "batch": 1, "a_layout": "mk", "b_layout": "nk", "b_dtype": None, "l2": "cold"}
"""The fields that tell a model's tables apart, with the values that a title leaves out."""
_WEIGHTS = {"even": "every shape alike", "misses": "by the counted misses", "calls": "by the given calls"}


def title(table: Document) -> str:
    problem = table["problem"]
    kind = [problem[name] for name in ("dtype", "kernel") if problem.get(name)]
    kind += [
        f"{name} {problem[name]}" for name, usual in _USUAL.items() if (problem.get(name) or usual) != usual
    ]
    kind += ["bias"] * (problem.get("bias") is True)
    return f"{problem['op']} {table['shape']} on {', '.join(map(str, [problem['chip'], *kind]))}"


def reference(table: Document) -> str:
    """Return what the table's losses are measured against, and on which evidence."""
    return f"{REFERENCES[table['loss_against']]} ({table['evidence']})"


def summary(table: Document) -> list[str]:
    """Return sentences on what the table serves, what it loses and what that rests on."""
    variants, ranges = _counted(len(table["variants"]), "variant"), _counted(len(table["ranges"]), "range")
    sentences = [
        f"{_counted(table['shapes'], 'shape')}, each checked against the rules: {variants} in {ranges}."
    ]
    if table["mean_loss"] is None:
        sentences.append(
            "Nothing has timed or predicted this kernel, so these are its baselines; tune it first."
        )
    else:
        sentences.append(
            f"Loss against {reference(table)}: {table['mean_loss']:.2%} on average, "
            f"weighing {_WEIGHTS[table['weights']]}, and {table['worst_loss']:.2%} at worst, "
            f"at {table['worst_shape']}."
        )
    if table["known_runs"]:
        sentences.append(
            f"It rests on {_counted(table['known_runs'], 'device run')}, and its own tiling has run at "
            f"{_counted(table['measured_shapes'], 'shape')}."
        )
    if fields := [*table["launches"]["fields"], *table["launches"]["settings"]]:
        sentences.append(f"Worked out for each shape, unless the variant has it: {', '.join(fields)}.")
    if "splitkFactor" in fields and any(each.get("singleCoreK") == 1 for each in table["variants"]):
        sentences.append("A singleCoreK of 1 marks a split-K kernel, whose parts are worked out too.")
    if table["pins"]:
        sentences.append(f"Held: {', '.join(f'{name}={value}' for name, value in table['pins'].items())}.")
    return [*sentences, table["caution"]] if "caution" in table else sentences


def variants_table(table: Document) -> Table:
    """Return a row for each variant. Fields that all of them share are named once, under the table."""
    variants = table["variants"]
    names = list(dict.fromkeys(name for each in variants for name in each))
    shared = [name for name in names if len(variants) > 1 and len({each.get(name) for each in variants}) == 1]
    shown = [name for name in names if name not in shared]
    rows = [
        Row([str(number), *(str(variant.get(name, "-")) for name in shown), f"{share:.1%}"], share)
        for number, (variant, share) in enumerate(zip(variants, table["shares"], strict=True))
    ]
    more = f"All have {', '.join(f'{name}={variants[0][name]}' for name in shared)}." if shared else ""
    return Table(["variant", *shown, "weight"], ">" * (len(shown) + 2), rows, more)


def ranges_table(table: Document, limit: int) -> Table:
    ranges, rows = table["ranges"], []
    for each in ranges[:limit]:
        ends = [each["from"], each["to"], each.get("step")]
        low, high, step = (end if isinstance(end, list) else [end] * len(table["sizes"]) for end in ends)
        rows.append(Row([*map(_range_text, low, high, step), str(each["variant"])], 0))
    more = (
        f"{len(ranges) - limit:,} more ranges are in the JSON and in the exports."
        if len(ranges) > limit
        else ""
    )
    return Table([*table["sizes"], "variant"], ">" * (len(table["sizes"]) + 1), rows, more)


def losses_table(table: Document) -> Table:
    rows = [
        Row(
            [str(each["variants"]), f"{each['mean_loss']:.2%}", f"{each['worst_loss']:.2%}"],
            each["mean_loss"],
        )
        for each in table["by_variants"]
    ]
    more = f"These are against {reference(table)}, on a sample of the shapes." if rows else ""
    return Table(["variants", "mean loss", "worst loss"], ">>>", rows, more)


def _range_text(low: int, high: int, step: int | None) -> str:
    return str(low) if low == high else f"{low}..{high}" + (f":{step}" if step not in (None, 1) else "")


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
