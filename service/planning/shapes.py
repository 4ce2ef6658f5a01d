"""Use case: the problems that serving a model runs, over a range of batch sizes."""

from collections import Counter

from tilewright.analytical.capacity.work import Call
from tilewright.analytical.errors import InputError
from tilewright.analytical.operator import Task
from tilewright.service.planning import fields
from tilewright.service.planning.pricing import Prices
from tilewright.service.planning.replicas import Planner
from tilewright.service.planning.request import parse_request
from tilewright.service.planning.solving import Solver
from tilewright.service.request import Options, parse_values
from tilewright.tuner.readers.model_config import Config, parse_config

BATCH_SIZES = (1, 2, 4, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256)
"""The batches of an attention group that a config is tuned for, besides that of its plan."""

_USABLE = ("chip", "dtype", "batch", *(each.name for each in fields.KERNEL))


def config_tasks(config: Config, options: Options) -> tuple[Counter[Task], str]:
    """Return the tasks that the same plan looks up, each with its calls in one step at every size.

    Also a sentence that says which layout and sizes they are for. Raises `InputError`.
    """
    if foreign := [name for name in options.values if name not in _USABLE]:
        raise InputError(f"{', '.join(foreign)}: a model's config decides that for each of its shapes")
    values = {**options.values, **parse_values(fields.CONFIG_FIELDS, options.config_values)}
    asked = fields.listed([values.pop("batch_sizes", None), values.pop("batch", None)], fields.BATCH.parse)
    # How many tokens of a draft are accepted changes no shape.
    request = parse_request(
        {**values, "accepted": 1, "set": options.pins, "allow": options.allow}, options.catalogue
    )
    # Without the store, so that the same command means the same shapes after tuning too.
    planner = Planner(parse_config(config), request, Prices(None), options.catalogue)
    variant, *others = planner.variants()
    if others:
        raise InputError("a model's shapes are for one chip, dtype and layout; give one of each")
    if not isinstance(outcome := Solver(planner).solve(variant), tuple):
        raise InputError(outcome["reason"])
    replica, planned = outcome[0].replica, outcome[0].batch
    series = (each * replica.groups for each in BATCH_SIZES if each * replica.groups < planned)
    batches = sorted(int(each or 1) for each in asked) or [*series, planned]
    tasks = Counter[Task]()
    for batch in batches:
        for step in (replica.prefill_work(replica.prompts(batch)), replica.decode_work(batch)):
            for _, calls, what in (*step.layers, *step.head, *step.draft_head):
                if isinstance(what, Call):
                    tasks[planner.options[variant.chip].call_task(what)] += round(calls)
    summary = (
        f"{planner.model.name} at {replica.shard.layout}: {len(tasks)} shapes, for prompts of "
        f"{replica.demand.prompt} tokens and batches of {', '.join(map(str, batches))}."
    )
    return tasks, " ".join((summary, *planner.notes, *replica.shard.padding))
