"""Use case: page through the best stored result of each problem."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

from typing_extensions import TypedDict

from tilewright.analytical.catalogue import Catalogue
from tilewright.analytical.declared.declaration import MAX_DECLARED_SIZE
from tilewright.analytical.errors import InputError
from tilewright.analytical.evidence import Evidence
from tilewright.analytical.fields import MAX_SIZE, Field, choice, is_blank, quote, size, whole_number
from tilewright.analytical.keys import hardware_key
from tilewright.analytical.operator import Task
from tilewright.analytical.operators import OP_FIELD
from tilewright.service.lookup import marked_stale, stored_answer
from tilewright.service.request import (
    CHIP_FIELD,
    first_accepted,
    parse_values,
    refuse_unknown,
    text_field,
)
from tilewright.service.results import Result
from tilewright.service.workspace import Workspace
from tilewright.storage.best import best_of
from tilewright.storage.listing import FACETS, ORDERS, Criteria, Listed
from tilewright.storage.serving import Narrowing, servable

MAX_PAGE = 1000

PAGE_FIELDS = (
    size("offset", "How many to skip. Default: 0.", 0, 2**31 - 1).with_default(0),
    size("limit", f"The most to return, up to {MAX_PAGE}. Default: 50.", 1, MAX_PAGE).with_default(50),
)
_COMMON_FIELDS = (
    replace(OP_FIELD, help="Default: any, or the one that has the sizes given."),
    replace(CHIP_FIELD, help="A CANN SoC name. Default: any."),
    text_field("dtype", "Default: any."),
    text_field("kernel", "Default: any."),
    choice(
        "evidence", "What the best result rests on.", (e.value for e in Evidence if e != Evidence.ESTIMATED)
    ),
    choice("order", "Default: newest.", ORDERS).with_default("newest"),
    *PAGE_FIELDS,
)


class ResultPage(TypedDict):
    """The best result of some of the problems that match."""

    total: int
    """How many match in all."""
    results: list[Result]


class Group(TypedDict):
    """A combination that has stored results."""

    op: str
    chip: str
    dtype: str
    kernel: str
    problems: int


def search_fields(catalogue: Catalogue) -> list[Field]:
    """Return the parameters of a search, which include the sizes of every operator."""
    help = "A size, or a range such as 64..256, 64.. or ..256."
    return [*(text_field(name, help) for name in catalogue.size_names), *catalogue.widened(_COMMON_FIELDS)]


def parse_page(values: Mapping[str, object]) -> tuple[int, int]:
    """Return the offset and the limit that `values` give."""
    given = parse_values(PAGE_FIELDS, values)
    return given.get("offset", 0), given.get("limit", 50)


def search_results(workspace: Workspace, values: Mapping[str, object]) -> ResultPage:
    """Return the page of results that matches `search_fields` in `values`. Raises `InputError`."""
    refuse_unknown(values, [each.name for each in search_fields(workspace.catalogue)], "parameter")
    given = parse_values(search_fields(workspace.catalogue), values)
    criteria, order = _criteria(workspace, given), given.get("order", "newest")
    total, page = listed_tasks(workspace, criteria, order, *parse_page(values))
    tasks = [served_task(workspace, each, criteria) for each in page]
    records = iter(workspace.store.records_of(list(filter(None, tasks))))
    texts = []
    for listed, task in zip(page, tasks, strict=True):
        if task is None:
            texts.append(_of_redefined_chip(workspace, listed))
        elif answer := stored_answer(task, next(records)):
            texts.append(answer.text)
    # A result may have been withdrawn since the page was read.
    return {"total": total, "results": [json.loads(text) for text in texts if text]}


def listed_tasks(
    workspace: Workspace, criteria: Criteria, order: str, offset: int, limit: int
) -> tuple[int, list[Listed]]:
    """Return how many tasks with a servable result match, and one page of them. Raises `InputError`."""
    return workspace.store.listing.find(_prepared(workspace, criteria), order, offset, limit)


def every_listed(workspace: Workspace, criteria: Criteria, order: str) -> Iterator[Listed]:
    """Return the tasks on every page of `listed_tasks`, which are read as they are needed."""
    return workspace.store.listing.every(_prepared(workspace, criteria), order)


def _prepared(workspace: Workspace, criteria: Criteria) -> Criteria:
    """Judge what the list will count, and return the criteria with their chip as the store names it."""
    workspace.judge_all()
    if "chip" in (facets := dict(criteria.facets)):
        chip = workspace.catalogue.named_chip(facets)
        del facets["chip"]
        # The name of a device outside the catalogue is stored in whatever letter case it was typed.
        if (
            not chip.family
            or sum(hardware_key(each) == hardware_key(chip) for each in workspace.catalogue) > 1
        ):
            criteria = criteria._replace(facets=facets, profile=chip)
        else:
            criteria = criteria._replace(facets={**facets, "chip": chip.name})
    return criteria


def matching_tasks(workspace: Workspace, values: Mapping[str, object]) -> Iterator[Task]:
    """Yield the tasks on every page of `search_results`, except those that no lookup serves."""
    given = parse_values(search_fields(workspace.catalogue), values)
    criteria, order = _criteria(workspace, given), given.get("order", "newest")
    found = every_listed(workspace, criteria, order)
    return filter(None, (served_task(workspace, each, criteria) for each in found))


def result_groups(workspace: Workspace) -> list[Group]:
    """Return how many problems are tuned for each operator, chip, dtype and kernel."""
    workspace.judge_all()
    return [
        Group(op=op, chip=chip, dtype=dtype, kernel=kernel, problems=count)
        for op, chip, dtype, kernel, count in workspace.store.listing.count_by_facets()
    ]


def _criteria(workspace: Workspace, given: Mapping[str, str]) -> Criteria:
    facets = {name: given[name] for name in FACETS if name in given}
    if "dtype" in facets:
        parsers = (each.parse for each in workspace.catalogue.problem_fields["dtype"].values())
        facets["dtype"] = str(first_accepted(parsers, facets["dtype"]))
    if "kernel" in facets:
        facets["kernel"] = facets["kernel"].lower()
    spans = []
    if sized := [name for name in workspace.catalogue.size_names if name in given]:
        candidates = [
            each for name, each in workspace.catalogue.operators.items() if facets.get("op", name) == name
        ]
        operator = next((each for each in candidates if set(sized) <= set(each.shape_fields)), None)
        if operator is None:
            raise InputError(f"no {facets.get('op', 'operator')} has the sizes {', '.join(sized)}")
        facets["op"] = operator.name
        high = MAX_DECLARED_SIZE if operator.declaration else MAX_SIZE
        spans = [_span(name, given[name], high) if name in given else None for name in operator.shape_fields]
    return Criteria(facets, spans, given.get("evidence"))


def _span(name: str, text: str, largest: int) -> tuple[int, int]:
    low, dots, high = text.partition("..")
    bound = partial(whole_number, name, high=largest)
    if not dots:
        return bound(text), bound(text)
    span = 1 if is_blank(low) else bound(low), largest if is_blank(high) else bound(high)
    if span[0] > span[1]:
        raise InputError(f"{name} must run from the smaller size to the larger, not {quote(text)}")
    return span


def served_task(workspace: Workspace, listed: Listed, criteria: Criteria) -> Task | None:
    """Return the task, on the criteria's chip if they name one, or None if its chip was redefined."""
    problem = listed.definition["problem"]
    problem = {**problem, "chip": criteria.facets.get("chip", problem["chip"])}
    try:
        task = workspace.task({**listed.definition, "problem": problem})
    except InputError:
        return None
    return task if task.problem_key == listed.problem_key else None


def _of_redefined_chip(workspace: Workspace, listed: Listed) -> str | None:
    """Return the best result marked as not served, since no rule can be checked without its chip."""
    (record,) = workspace.store.records.read([listed.problem_key])
    request = Narrowing("", listed.definition["pins"].items(), listed.definition["allow"])
    best = best_of(servable(record, request), "")
    return (
        marked_stale(
            best.document,
            "its chip has been redefined, or its kernel edited or removed, so no lookup serves it",
        )
        if best
        else None
    )
