"""What a caller wants a dispatch table for: ranges, files and weights, as one request in JSON values."""

import io
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from tilewright.analytical.catalogue import Catalogue
from tilewright.analytical.errors import InputError
from tilewright.analytical.fields import Field, is_blank, quote, real_number, whole_number
from tilewright.analytical.operator import Task
from tilewright.service.dispatch.fields import WEIGHTS
from tilewright.service.dispatch.options import RangeOptions
from tilewright.service.planning.fields import CONFIG_FIELDS
from tilewright.service.request import Options, parse_options, refuse_unknown
from tilewright.service.sources import Workload, read_config, read_source
from tilewright.tuner.dispatch.shapes import MAX_SHAPES, Box, count_shapes

Values = dict[str, Any]
Calls = dict[str, Counter[tuple[int, ...]]]
"""By `Task.problem_kind` and sizes."""

SOURCES = ("shapes", "config", "table", "profile")
MAX_TABLES, MAX_LISTED = 64, 20_000

_RANGE = re.compile(r"([^.:]+)\.\.([^.:]+)(?::([^.:]+))?")


@dataclass
class Demand:
    """The shapes of one kind of problem, which one table serves. `task` has the first of them."""

    task: Task
    boxes: list[Box] = field(default_factory=list)


def with_files(values: Mapping[str, Any], shapes: Workload | None, calls: Workload | None) -> Values:
    """Return a request with the shapes of some files added, and with the calls of others as its weights.

    A table's shapes are served as they are. Each layer of a model's config gets every size from 1 up.
    """
    request = dict(values)
    if calls:
        request["weights"] = _call_rows(calls)
        if calls.chip_guessed:
            # The ranges name no chip, so they are for the one that the profile shows.
            request["chip"] = calls.likely_chips[0]
    if shapes is None:
        return request
    rows = _call_rows(shapes)
    if shapes.is_config:
        items = _layers([each.task for each in shapes.wanted])
        for name in (*(each.name for each in CONFIG_FIELDS), "batch"):
            request.pop(name, None)
    else:
        items = [each.task.fields() for each in shapes.wanted]
        if len({each["calls"] for each in rows}) > 1 and is_blank(request.get("weights")):
            request["weights"] = rows
    return request | {"shapes": [*_listed(request.get("shapes")), *items]}


def with_sources(values: Mapping[str, Any], catalogue: Catalogue) -> Values:
    """Return a request with its `config`, `table` and `profile` turned into `shapes` and `weights`.

    With no other source of shapes, its sizes are its one shape, and may be ranges.
    """
    request = {name: raw for name, raw in values.items() if name not in SOURCES[1:]}
    config, table, profile = (values.get(name) for name in SOURCES[1:])
    if config is None and table is None and not request.get("shapes"):
        sizes = {name: request.pop(name) for name in catalogue.size_names if name in request}
        request["shapes"] = [sizes] if sizes else []
    if config is None and table is None and profile is None:
        return request
    options = parse_options(request, catalogue, RangeOptions)

    def read(name: str, text: object) -> Workload | None:
        if not isinstance(text, str | None):
            raise InputError(f"{name} must be the text of a table or of a profile")
        return read_source(io.BytesIO(text.encode(errors="replace")), name, options) if text else None

    if config is not None and (table is not None or not isinstance(config, dict)):
        raise InputError("config must be the object that a config.json holds, and comes without a table")
    shapes = read("table", table) if config is None else read_config(config, options)
    options = replace(options, config_values={})
    return with_files(request, shapes, read("profile", profile))


def parse_demands(shapes: object, options: Options) -> list[Demand]:
    """Return the shapes by their kind. Each is a SHAPE, a list of sizes or a mapping, and may hold ranges."""
    if not (items := _listed(shapes)):
        raise InputError("give the shapes to serve, such as 1..8192x7168x2048")
    if len(items) > MAX_LISTED:
        raise InputError(f"give at most {MAX_LISTED:,} shapes or ranges")
    demands: dict[str, Demand] = {}
    for item in items:
        task, box = _ranged_task(item, options)
        demands.setdefault(task.kind, Demand(task)).boxes.append(box)
    if len(demands) > MAX_TABLES:
        raise InputError(
            f"these are {len(demands)} kinds of problem, and each needs a table; at most {MAX_TABLES}"
        )
    counts = [count_shapes(each.boxes) for each in demands.values()]
    if max(counts) > MAX_SHAPES or sum(counts) > 4 * MAX_SHAPES:
        raise InputError(
            f"the ranges hold {sum(counts):,} shapes, too many to prove legal: at most {MAX_SHAPES:,} in "
            f"a table and {4 * MAX_SHAPES:,} in all. Narrow them, or give a step, as in 16..65536:16"
        )
    return list(demands.values())


def parse_weights(raw: object, options: Options) -> str | Calls | None:
    """Return `even`, `misses`, None for the default, or the calls that a list of problems gives."""
    if not isinstance(raw, list):
        return None if is_blank(raw) else str(WEIGHTS.parse(raw))
    found: Calls = {}
    for row in raw:
        if not isinstance(row, dict):
            raise InputError("each of weights must hold a problem's fields or its shape, and its calls")
        refuse_unknown(row, [*options.catalogue.problem_fields, "shape", "calls"], "field")
        if not 0 <= (calls := real_number("calls", row.get("calls", 1))) <= 1e18:
            raise InputError(f"calls must be from 0 to 1e18, not {calls:g}")
        task = replace(options, pins={}, allow=()).task(row)
        found.setdefault(task.problem_kind, Counter())[task.sizes] += calls  # type: ignore[assignment]
    return found


def _listed(shapes: object) -> list[Any]:
    if isinstance(shapes, str):
        return [each for each in shapes.split(",") if each.strip()]
    return shapes if isinstance(shapes, list) else [] if shapes is None else [shapes]


def _ranged_task(item: object, options: Options) -> tuple[Task, Box]:
    fields: Values = dict(item) if isinstance(item, dict) else {}
    refuse_unknown(fields, options.catalogue.problem_fields, "field")
    operator = options.catalogue.operator_of({**options.values, **fields})
    if isinstance(item, dict):
        given = {name: raw for name in operator.shape_fields if (raw := fields.get(name)) is not None}
    else:
        given = operator.parse_shape("x".join(map(str, item)) if isinstance(item, list) else str(item))
    known = {each.name: each for each in operator.fields}
    ranges = {name: _parse_range(known[name], raw) for name, raw in given.items()}
    firsts = {name: each[0] for name, each in ranges.items()}
    if not isinstance(item, dict):
        task = options.shape_task("x".join(map(str, firsts.values())))
    elif operator is options.catalogue.operator_of(options.values):
        task = options.task(fields | firsts)
    else:
        # A model's layers are of several operators, and the options are for the one that they name.
        task = operator.task(fields | firsts, options.catalogue)
    sizes = zip(operator.shape_fields, task.sizes, strict=True)
    return task, tuple(ranges.get(name, range(size, size + 1)) for name, size in sizes)


def _parse_range(size: Field, raw: object) -> range:
    if ".." not in (text := str(raw).strip()):
        return range(only := int(str(size.parse(raw))), only + 1)
    if not (match := _RANGE.fullmatch(text)):
        raise InputError(f"a range of {size.name} is FIRST..LAST or FIRST..LAST:STEP, not {quote(raw)}")
    first, last = (int(str(size.parse(each))) for each in match.groups()[:2])
    if last < first:
        raise InputError(f"the range {quote(raw)} is empty; put the smaller {size.name} first")
    return range(first, last + 1, whole_number("a range's step", match[3] or 1))


def _call_rows(workload: Workload) -> list[Values]:
    """Return each problem of a file with its calls. A bad row would leave a shape unserved, so it raises."""
    if failures := workload.failures:
        raise InputError(failures[0]["reason"])
    loads = ((each.task, workload.load(each.task)) for each in workload.wanted)
    return [
        task.fields() | {"calls": load.calls if load.calls_per_second is None else load.calls_per_second}
        for task, load in loads
    ]


def _layers(tasks: list[Task]) -> list[Values]:
    """Return each distinct layer, with its first size as a range from 1 to the largest that is served."""
    largest: dict[tuple[object, ...], Values] = {}
    for task in sorted(tasks, key=lambda each: each.sizes[0]):
        fields, first = task.fields(), task.operator.shape_fields[0]
        # A small batch reaches only some of a layer's experts, and the largest one reaches most.
        layer = fields | {first: None, "groups": bool(fields.get("groups"))}
        largest[tuple(layer.items())] = fields | {first: f"1..{task.sizes[0]}"}
    return list(largest.values())
