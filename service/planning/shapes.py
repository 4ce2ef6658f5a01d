"""Use case: the problems that serving a model runs, over a range of batch sizes."""

from collections import Counter
from collections.abc import Iterator

from tilewright.analytical.capacity.serving import BATCH_SIZES, Point
from tilewright.analytical.capacity.shard import Call
from tilewright.analytical.errors import InputError
from tilewright.analytical.operator import Task
from tilewright.service.planning import fields
from tilewright.service.planning.pricing import Prices
from tilewright.service.planning.replicas import Planner
from tilewright.service.planning.request import parse_request
from tilewright.service.request import Options, parse_values
from tilewright.tuner.readers.model_config import Config, parse_config

_USABLE = ("chip", "dtype", "batch", *(each.name for each in fields.KERNEL))


def config_tasks(config: Config, options: Options) -> tuple[Counter[Task], str]:
    """The tasks that a plan with the same options looks up, each with its calls in one step at every size.

    Also a sentence that says which layout and sizes they are for. Raises `InputError`.
    """
    if foreign := [name for name in options.values if name not in _USABLE]:
        raise InputError(f"{', '.join(foreign)}: a model's config decides that for each of its shapes")
    values = {**options.values, **parse_values(fields.CONFIG_FIELDS, options.config_values)}
    asked = fields.listed([values.pop("batch_sizes", None), values.pop("batch", None)], fields.BATCH.parse)
    request = parse_request({**values, "set": options.pins, "allow": options.allow}, options.catalogue)
    # Without the store, so that the same command means the same shapes after tuning too.
    planner = Planner(parse_config(config), request, Prices(None))
    variant, *others = planner.variants()
    if others:
        raise InputError("a model's shapes are for one chip, dtype and layout; give one of each")
    if not isinstance(point := planner.solve(variant), Point):
        raise InputError(point["reason"])
    replica, shard = point.replica, point.replica.shard
    batches = sorted(int(each or 1) for each in asked) or [
        each * replica.groups for each in BATCH_SIZES if each * replica.groups <= replica.max_batch
    ]
    tasks = Counter[Task]()
    for call, calls in _calls(point, batches):
        tasks[planner.options[variant.chip].call_task(call)] += calls
    summary = (
        f"{planner.model.name} at {shard.layout}: {len(tasks)} shapes, for prompts of "
        f"{replica.demand.prompt} tokens and batches of {', '.join(map(str, batches))}."
    )
    return tasks, " ".join((summary, *planner.notes, *shard.padding))


def _calls(point: Point, batches: list[int]) -> Iterator[tuple[Call, int]]:
    for batch in batches:
        for _, calls, what in (*point.replica.prefill_work(batch), *point.replica.decode_work(batch)):
            if isinstance(what, Call):
                yield what, round(calls)
