"""Use case: the dispatch tables that a request asks for, from the model and from what the store holds."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from tilewright.analytical.errors import InputError, NoTilingError
from tilewright.analytical.evidence import Evidence, Outcome, Setting
from tilewright.analytical.variants import Floats, Variants, variants_of
from tilewright.service.dispatch.documents import Dispatch, Launches, Range, Run
from tilewright.service.dispatch.fields import DEFAULT_VARIANTS, FIELDS, NEXT_RUNS, VARIANTS
from tilewright.service.dispatch.options import RangeOptions
from tilewright.service.dispatch.request import (
    SOURCES,
    Calls,
    Demand,
    parse_demands,
    parse_weights,
    with_sources,
)
from tilewright.service.request import (
    parse_filters,
    parse_options,
    parse_values,
    refuse_unknown,
)
from tilewright.service.workspace import Workspace
from tilewright.storage.best import EVIDENCE_RANK, Filters
from tilewright.storage.kinds import Sizes, known_shapes, missed_lookups
from tilewright.tuner import operators
from tilewright.tuner.dispatch.shapes import Shapes, distances
from tilewright.tuner.dispatch.table import Table, make_table
from tilewright.tuner.dispatch.times import Stored

_MOST_LEARNT = 512
"""The runs of at most so many shapes are read. Failures and withdrawals count at every shape."""


def dispatch(workspace: Workspace, values: Mapping[str, Any]) -> list[Dispatch]:
    """Return a table for each kind of problem in a request. Raises `InputError` or `NoTilingError`."""
    catalogue = workspace.catalogue
    known = [*SOURCES, "weights", *(each.name for each in FIELDS), *catalogue.problem_fields, "set", "allow"]
    refuse_unknown(values, known, "field")
    given, filters = parse_values((VARIANTS, NEXT_RUNS), values), parse_filters(values)
    request = with_sources(values, catalogue)
    options = parse_options(request, catalogue, RangeOptions)
    demands, weighing = (
        parse_demands(request.get("shapes"), options),
        parse_weights(request.get("weights"), options),
    )
    kinds = list(map(_kind, demands))
    weights = [_weights(workspace, variants, shapes, weighing) for variants, shapes in kinds]
    if weighing not in (None, "even") and all(name == "even" for name, _ in weights):
        source = "counted misses" if weighing == "misses" else "weights' problems"
        raise InputError(f"none of the {source} lies in these ranges, with this chip, dtype and kernel")
    documents = []
    for (variants, shapes), (name, shares) in zip(kinds, weights, strict=True):
        settings, stored = _stored(workspace, variants, shapes, filters)
        table = make_table(variants, shapes, shares, given.get("variants", DEFAULT_VARIANTS), stored)
        if not (table.is_ranked or variants.task.space().baseline() or given.get("next_runs")):
            raise NoTilingError(
                f"{variants.task.operator.name} has no cost model, no baseline and no stored run on this "
                "chip, so nothing tells which tilings are fast; tune a few of the shapes first, or give a "
                "runner and --runs"
            )
        documents.append(_document(variants, shapes, table, name, shares, stored, settings))
        if given.get("next_runs"):
            documents[-1]["next_runs"] = list(_next_runs(variants, shapes, table, stored))
    return documents


def _kind(demand: Demand) -> tuple[Variants, Shapes]:
    shapes, names = Shapes(demand.boxes), demand.task.operator.shape_fields
    return variants_of(demand.task, tuple(names[axis] for axis in shapes.varying)), shapes


def _weights(
    workspace: Workspace, variants: Variants, shapes: Shapes, weighing: str | Calls | None
) -> tuple[str, Floats]:
    task, found = variants.task, None
    if isinstance(weighing, dict):
        found = shapes.weights(weighing.get(task.problem_kind, {}))
    elif weighing != "even":
        found = shapes.weights(missed_lookups(workspace.store, task))
    if found is None:
        return "even", np.full(len(shapes), 1 / len(shapes))
    return "calls" if isinstance(weighing, dict) else "misses", found


def _stored(
    workspace: Workspace, variants: Variants, shapes: Shapes, filters: Filters
) -> tuple[dict[Sizes, Setting], list[Stored]]:
    store = workspace.store
    settings, marked = known_shapes(store, variants.task, filters)
    if len(settings) > _MOST_LEARNT:
        sample = shapes.sizes[:: -(-len(shapes) // _MOST_LEARNT)]
        apart = dict(zip(settings, distances(np.array(list(settings)), sample).min(axis=1), strict=True))
        settings = {each: settings[each] for each in sorted(apart, key=apart.__getitem__)[:_MOST_LEARNT]}
    stored = []
    for sizes in sorted(marked | settings.keys()):
        # Today's checks may refuse a problem that was valid when it was stored.
        with suppress(InputError):
            task = variants.task_at(sizes)
            runs = store.measurements(task, settings[sizes]) if sizes in settings else []
            if any(each.checked and each.time_us for each in runs):
                runs = [each for each in runs if each.checked or not each.time_us]
            refused = store.suspect_tilings(task, filters, parts=True) if sizes in marked else []
            stored.append(Stored(task, runs, refused))
    return settings, stored


def _document(
    variants: Variants,
    shapes: Shapes,
    table: Table,
    weighing: str,
    weights: Floats,
    stored: list[Stored],
    settings: Mapping[Sizes, Setting],
) -> Dispatch:
    task, sizes, ranked = variants.task, list(variants.varying), table.is_ranked
    good = {
        each.task.sizes: [run.tiling for run in each.runs if run.outcome is Outcome.OK] for each in stored
    }
    measured = [
        settings[each].evidence
        for each, place in shapes.places(good).items()
        if task.parameters.tiling(table.tilings[place]) in good[each]
    ]
    evidence = Evidence.SIMULATED if task.cost() else Evidence.ESTIMATED
    if len(measured) == len(shapes):
        evidence = min(measured, key=EVIDENCE_RANK.__getitem__)
    reference = "search" if task.cost() else "runs" if any(good.values()) else "cost"
    hull = zip(shapes.sizes.min(axis=0), shapes.sizes.max(axis=0), strict=True)
    document: Dispatch = {
        "status": "ok",
        "variants": list(map(variants.fixed_fields, table.variants)),
        "ranges": _ranges(shapes, table),
        "mean_loss": float(table.losses @ weights) if ranked else None,
        "worst_loss": float(table.losses.max()) if ranked else None,
        "loss_against": reference if ranked else None,
        "worst_shape": "x".join(map(str, shapes.sizes[table.losses.argmax()])) if ranked else None,
        "sizes": sizes,
        "problem": {name: value for name, value in task.fields().items() if name not in sizes},
        "pins": dict(task.pins),
        "allow": list(task.allow),
        "shape": "x".join(f"{low}..{high}" if low < high else str(low) for low, high in hull),
        "shapes": len(shapes),
        "weights": weighing,
        "shares": np.bincount(table.assigned, weights).tolist(),
        "derived": _derived(variants, shapes, table),
        "evidence": evidence.value,
        "error_band": task.error_band if task.cost() else None,
        "measured_shapes": len(measured),
        "known_runs": sum(map(len, good.values())),
        "fragile_shapes": len(table.fragile),
        "by_variants": [
            {"variants": each.variants, "mean_loss": each.mean, "worst_loss": each.worst}
            for each in (table.curve if ranked else ())
        ],
        "launches": _launches(variants, shapes, table),
    }
    if caution := " ".join(_cautions(variants, shapes, table, document)):
        document["caution"] = caution
    return document


def _cautions(variants: Variants, shapes: Shapes, table: Table, document: Dispatch) -> Iterator[str]:
    """Yield sentences on what the table's losses leave out."""
    if document["loss_against"] in ("runs", "cost"):
        yield (
            "This kernel has no cost model, so the losses say nothing of untried tilings, which may be much "
            "faster. Tune more shapes, or with more trials, to find those."
        )
    first = variants.task_at(shapes.sizes[0])
    if caution := first.problem.caution(first.parameters.tiling(table.tilings[0])):
        yield caution
    if len(table.fragile):
        example = variants.task_at(shapes.sizes[table.fragile[0]]).shape
        yield (
            f"At {len(table.fragile):,} of the shapes, such as {example}, the table is slower than the "
            "baseline on skewed groups; allow more variants."
        )


def _ranges(shapes: Shapes, table: Table) -> list[Range]:
    def varying(values: Any) -> Any:
        return int(values[shapes.varying[0]]) if len(shapes.varying) == 1 else values[shapes.varying].tolist()

    ranges: list[Range] = []
    for low, high, (variant,) in zip(*shapes.merged(table.assigned[:, None]), strict=True):
        ranges.append({"from": varying(low), "to": varying(high), "variant": int(variant)})
        if shapes.steps.max() > 1:
            ranges[-1]["step"] = varying(shapes.steps)
    return sorted(ranges, key=lambda each: each["from"])


def _launches(variants: Variants, shapes: Shapes, table: Table) -> Launches:
    names, columns = variants.task.operator.shape_fields, variants.open_fields(table.variants)
    fields, values, whole = (
        [variants.task.parameters.names[each] for each in columns],
        table.tilings[:, columns],
        {},
    )
    for name, column in zip(fields, values.T, strict=True):
        # A slab that is a whole side would otherwise take a row for each shape.
        equal = column == shapes.sizes[:, shapes.along]
        if (equal[1:] & equal[:-1]).any():
            column[equal], whole[name] = 0, names[shapes.along]
    axes = [*(each for each in shapes.varying if each != shapes.along), shapes.along]
    settings = {name: each for name, each in table.settings.items() if name not in variants.compiled_settings}
    values = np.column_stack([table.assigned, values, *settings.values()])
    low, high, values = shapes.merged(values, lines_only=True)
    return {
        "keys": [names[each] for each in axes],
        "step": int(shapes.steps[shapes.along]),
        "fields": fields,
        "settings": list(settings),
        "whole": whole,
        "rows": np.column_stack([low[:, axes], high[:, shapes.along], values]).tolist(),
    }


def _derived(variants: Variants, shapes: Shapes, table: Table) -> list[dict[str, int]]:
    """Return each variant's derived values, but for those that differ among the lines of shapes it serves."""
    task = variants.task
    if not (module := operators.modules("export").get(task.operator.name)):
        return [{} for _ in table.variants]
    lines = np.column_stack([table.assigned, np.delete(shapes.sizes, shapes.along, axis=1)])
    places = [
        np.unique(lines, axis=0, return_index=True)[1],
        -1 - np.unique(lines[::-1], axis=0, return_index=True)[1],
    ]
    found: dict[int, set[tuple[str, int]]] = {}
    for place in np.concatenate(places):
        values = module.derived(
            variants.task_at(shapes.sizes[place]), task.parameters.tiling(table.tilings[place])
        )
        found.setdefault(int(table.assigned[place]), set(values.items())).intersection_update(values.items())
    each_own = [dict(found[number]) for number in range(len(table.variants))]
    kept = [name for name in module.DERIVED if all(name in each for each in each_own)]
    derived = [
        {name: each[name] for name in kept if any(other[name] for other in each_own)} for each in each_own
    ]
    for number, values in enumerate(derived if hasattr(module, "range_constants") else ()):
        serves = table.assigned == number
        most = task.parameters.tiling(table.tilings[serves].max(axis=0))
        most |= {name: int(each[serves].max()) for name, each in table.settings.items()}
        values |= module.range_constants(variants.task_at(shapes.sizes[serves].max(axis=0)), most)
    return derived


def _next_runs(variants: Variants, shapes: Shapes, table: Table, stored: list[Stored]) -> Iterator[Run]:
    ran = {each.task.sizes: [run.tiling for run in each.runs] for each in stored}
    for place, rows in table.rivals:
        task = variants.task_at(shapes.sizes[place])
        for tiling in map(task.parameters.tiling, rows):
            if tiling not in ran.get(task.sizes, ()):
                yield {"problem": task.fields(), "tiling": tiling}
