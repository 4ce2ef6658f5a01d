"""The Shape page: one problem's best tiling in pictures, beside a changed one."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

from fastapi import APIRouter, Request, Response

from tilewright.analytical.catalogue import Catalogue
from tilewright.analytical.errors import InputError, NoTilingError
from tilewright.analytical.fields import number
from tilewright.analytical.model import Tiling
from tilewright.analytical.operator import Operator, Task
from tilewright.service.explaining import explain, trace
from tilewright.service.exporting import FORMATS, snippets, snippets_of
from tilewright.service.jobs.settings import parse_submission
from tilewright.service.jobs.submitting import submit
from tilewright.service.lookup import lookup
from tilewright.service.misses import why_simulation_fails
from tilewright.service.pages import forms
from tilewright.service.pages.charts.coverage import coverage
from tilewright.service.pages.charts.roofline import roofline
from tilewright.service.pages.charts.timeline import MOST_SPANS, timelines
from tilewright.service.pages.links import task_parameters, url
from tilewright.service.pages.rendering import redirect, render_form
from tilewright.service.request import FILTER_FIELDS, parse_filters, parse_pins, parse_values, request_task
from tilewright.service.results import with_library
from tilewright.service.web.downloads import download
from tilewright.service.web.requests import query_values
from tilewright.service.workspace import Workspace
from tilewright.storage.best import Filters
from tilewright.tuner.exporters.entry import Entry, pins_text
from tilewright.tuner.exporters.trace import PIPES

_WINDOW_FIELDS = (number("from_us", ""), number("to_us", ""))
_COMMON_FIELDS = ("dtype", "kernel")
_MOST_SPARED = 4
_FROM_TILING = "from_tiling"
"""The tiling that typed values were laid over. With it, a shared comparison outlasts a change of the best."""


def add_routes(routes: APIRouter, workspace: Workspace) -> None:
    @routes.get("/")
    def page(request: Request) -> Response:
        operator, values = _asked(workspace, request)
        sizes = [each for each in operator.fields if each.name in operator.shape_fields]
        common = [each for each in operator.fields if each.name in _COMMON_FIELDS]
        rare = [each for each in operator.fields if each not in (*sizes, *common)]
        found, error = None, None
        if values.keys() & set(operator.shape_fields):
            try:
                task = request_task(operator, values, workspace.catalogue)
                values = _as_chosen(task, values, workspace.catalogue)
                found = _found(workspace, task, values)
            except (InputError, NoTilingError) as refusal:
                error = refusal
        return render_form(
            request,
            "shape.html",
            error,
            operator=operator,
            operators=workspace.catalogue.operators,
            values=values,
            sizes=sizes,
            common=[forms.chip_menu(workspace.catalogue, operator.default_chip), *common],
            rare=[*rare, forms.PINS_FIELD, *forms.allow_field([operator]), *FILTER_FIELDS],
            examples=operator.examples,
            found=found,
            formats=FORMATS,
            pipes=PIPES,
        )

    @routes.get("/trace")
    def trace_file(request: Request) -> Response:
        operator, values = _asked(workspace, request)
        task = request_task(operator, values, workspace.catalogue)
        document: Mapping[str, Any] = lookup(workspace, task, _filters(task, values))
        if typed := _typed(task, values, document["tiling"]):
            document = _changed(workspace, task, document["tiling"] | typed)
            if document["status"] != "ok":
                raise InputError(document["reason"])
        return download(trace(task, document["tiling"]).text, f"trace-{task.shape}.json", "application/json")

    @routes.post("/tune")
    def tune(request: Request) -> Response:
        operator, values = _asked(workspace, request)
        task = request_task(operator, values, workspace.catalogue)
        filters = _filters(task, values)
        if reason := why_simulation_fails(workspace, task, filters):
            raise InputError(reason)
        job = submit(workspace, [task], parse_submission({"label": filters.label}))
        return redirect(f"/jobs/{job['id']}")


def _asked(workspace: Workspace, request: Request) -> tuple[Operator, dict[str, str]]:
    operator = workspace.catalogue.operator_of(request.query_params)
    others = (each.name for each in (*operator.all_parameters.fields, *FILTER_FIELDS, *_WINDOW_FIELDS))
    return operator, query_values(request, [*task_parameters(operator), *others, _FROM_TILING])


def _as_chosen(task: Task, values: dict[str, str], catalogue: Catalogue) -> dict[str, str]:
    """Return the values for the form to hold.

    What a user chose stays, even if it is the default now. A link from a result spells out every field, and
    of those only the ones that matter stay, so that the others follow a later change of dtype or chip.
    """
    spelt_out = [name for name, value in task.fields().items() if value is not None]
    if not values.keys() >= set(spelt_out):
        return values
    # Last first, because a later field, such as `bias_dtype`, can stand in for the one that it refines.
    for name in reversed(spelt_out[1:]):
        fewer = {each: raw for each, raw in values.items() if each != name}
        with suppress(InputError):
            if request_task(task.operator, fewer, catalogue) == task:
                values = fewer
    return values


def _filters(task: Task, values: Mapping[str, str]) -> Filters:
    # A declared parameter may have a filter's name, such as `cache`.
    return parse_filters({name: raw for name, raw in values.items() if name not in task.parameters.names})


def _typed(task: Task, values: Mapping[str, str], best: Tiling) -> Tiling:
    """Return the values to lay over the best: all typed ones, and those of `from_tiling` that differ."""
    start = task.parameters.parse(parse_pins([values.get(_FROM_TILING, "")]))
    typed = task.parameters.parse({name: values.get(name) for name in task.parameters.names})
    return {name: value for name, value in start.items() if value != best[name]} | typed


def _pinned(task: Task, pins: Tiling) -> Task:
    return replace(task, pins=tuple(sorted(pins.items())))


def _changed(workspace: Workspace, task: Task, tiling: Tiling) -> dict[str, Any]:
    return explain(workspace, _pinned(task, tiling))


def _found(workspace: Workspace, task: Task, values: Mapping[str, str]) -> dict[str, Any]:
    filters, explainer = _filters(task, values), task.explainer()
    best = with_library(task, lookup(workspace, task, filters))
    explanation = explainer and asdict(explainer.explain(best["tiling"]))
    views: dict[str, Any] = {"Best": {**best, "explanation": explanation}}
    of_view = (*task.parameters.names, *(each.name for each in _WINDOW_FIELDS), _FROM_TILING)
    problem_values = {name: raw for name, raw in values.items() if name not in of_view}
    found: dict[str, Any] = {"best": best, "views": views, "problem_values": problem_values}
    found["tiling_fields"] = task.parameters.fields
    if best["origin"] != "stored" or best["stale"]:
        found["cannot_tune"] = why_simulation_fails(workspace, task, filters)
        if filters.cache not in (None, task.fields().get("l2", filters.cache)):
            found["with_l2"] = url("/", problem_values, l2=filters.cache)
    try:
        found["snippets"] = snippets(workspace, task, filters)
    except (InputError, NoTilingError) as error:
        found["no_snippet"] = str(error)
    try:
        found |= _comparison(workspace, task, values, problem_values, best["tiling"])
    except InputError as error:
        found |= {"bad_change": str(error), "typed": values}
    if "yours" in found:
        views["Yours"] = found["yours"]
    if explainer is None:
        return found
    spans = {name: explainer.timeline(view["tiling"], MOST_SPANS) for name, view in views.items()}
    covers = {name: explainer.coverage(view["tiling"]) for name, view in views.items()}
    if covers.get("Yours") == covers["Best"]:
        covers = {"Both": covers["Best"]}
    return found | {
        "coverage": {name: coverage(each) for name, each in covers.items() if each},
        "timelines": timelines(spans, **parse_values(_WINDOW_FIELDS, values)),
        "roofline": roofline(task.problem.chip, views),
    }


def _comparison(
    workspace: Workspace,
    task: Task,
    values: Mapping[str, str],
    problem_values: Mapping[str, str],
    best: Tiling,
) -> dict[str, Any]:
    """Return what the page says of the typed tiling. Raises `InputError` for a value that cannot be read."""
    typed = _typed(task, values, best)
    shown = {name: _spelling(value) for name, value in typed.items()}
    if best | typed == best:
        return {"typed": shown}
    yours = _changed(workspace, task, best | typed)
    if yours["status"] != "ok":
        refused: dict[str, Any] = {"typed": shown, "violations": yours["violations"], "nearest": None}
        # If no legal tiling has every typed value, give up one of them: first one that the best has too.
        spare = sorted(typed, key=lambda name: typed[name] != best[name])[:_MOST_SPARED] * (len(typed) > 1)
        for name in (None, *spare):
            if nearest := _nearest_legal(task, best, {each: typed[each] for each in typed if each != name}):
                kept = {each: raw for each, raw in shown.items() if each != name}
                link = url("/", {**problem_values, **kept, _FROM_TILING: pins_text(nearest)})
                return refused | {"nearest": link, "given_up": name}
        return refused
    found = {
        "typed": shown,
        "yours": yours,
        "suspect": yours["tiling"] in workspace.store.suspect_tilings(task),
    }
    if not found["suspect"]:
        with suppress(InputError, NoTilingError):
            found["your_snippets"] = snippets_of(Entry(task, yours))
    return found


def _spelling(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _nearest_legal(task: Task, best: Tiling, typed: Tiling) -> Tiling | None:
    """Return a legal tiling that has all the typed values, or None. One field often drags others."""
    with suppress(NoTilingError):
        pinned = _pinned(task, dict(task.pins) | typed)
        cost = pinned.cost()
        return pinned.space().refit(best | typed) or (cost.estimate().tiling if cost else None)
    return None
