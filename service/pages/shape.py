"""The Shape page: one problem's best tiling in pictures, beside a changed one."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

from fastapi import APIRouter, Request, Response

from tilewright.analytical.catalogue import Catalogue
from tilewright.analytical.errors import InputError, NoTilingError
from tilewright.analytical.fields import Field, number
from tilewright.analytical.model import Tiling
from tilewright.analytical.operator import Operator, Task
from tilewright.service.explaining import explain, trace
from tilewright.service.exporting import FORMATS, snippets
from tilewright.service.jobs.submitting import submit
from tilewright.service.lookup import lookup
from tilewright.service.pages import forms
from tilewright.service.pages.charts.coverage import coverage
from tilewright.service.pages.charts.roofline import roofline
from tilewright.service.pages.charts.timeline import MOST_SPANS, timelines
from tilewright.service.pages.links import task_parameters, url
from tilewright.service.pages.rendering import redirect, render_form
from tilewright.service.request import FILTER_FIELDS, parse_filters, parse_values, request_task
from tilewright.service.web.downloads import download
from tilewright.service.web.requests import query_values
from tilewright.service.workspace import Workspace
from tilewright.tuner.exporters.trace import PIPES

_WINDOW_FIELDS = (number("from_us", ""), number("to_us", ""))
_COMMON_FIELDS = ("dtype", "kernel")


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
                values = _without_defaults(task, values, rare, workspace.catalogue)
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
            common=[forms.chip_menu(workspace.catalogue).with_default(operator.default_chip), *common],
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
        document: Mapping[str, Any] = lookup(workspace, task, parse_filters(values))
        if changes := _changes(task, values, document["tiling"]):
            document = _changed(workspace, task, document["tiling"] | changes)
            if document["status"] != "ok":
                raise InputError(document["reason"])
        return download(trace(task, document["tiling"]).text, f"trace-{task.shape}.json", "application/json")

    @routes.post("/tune")
    def tune(request: Request) -> Response:
        job = submit(workspace, [request_task(*_asked(workspace, request), workspace.catalogue)])
        return redirect(f"/jobs/{job['id']}")


def _asked(workspace: Workspace, request: Request) -> tuple[Operator, dict[str, str]]:
    operator = workspace.catalogue.operator_of(request.query_params)
    others = (each.name for each in (*operator.all_parameters.fields, *FILTER_FIELDS, *_WINDOW_FIELDS))
    return operator, query_values(request, [*task_parameters(operator), *others])


def _without_defaults(
    task: Task, values: dict[str, str], fields: Iterable[Field], chips: Catalogue
) -> dict[str, str]:
    """Drop the values that only repeat a default, so that they follow a change of dtype in the form."""
    for field in fields:
        fewer = {name: raw for name, raw in values.items() if name != field.name}
        with suppress(InputError):
            if request_task(task.operator, fewer, chips) == task:
                values = fewer
    return values


def _changes(task: Task, values: Mapping[str, str], best: Tiling) -> Tiling:
    given = task.parameters.parse({name: values.get(name) for name in task.parameters.names})
    return {name: value for name, value in given.items() if value != best[name]}


def _pinned(task: Task, pins: Tiling) -> Task:
    return replace(task, pins=tuple(sorted(pins.items())))


def _changed(workspace: Workspace, task: Task, tiling: Tiling) -> dict[str, Any]:
    return explain(workspace, _pinned(task, tiling))


def _found(workspace: Workspace, task: Task, values: Mapping[str, str]) -> dict[str, Any]:
    # A declared parameter may have a filter's name, such as `cache`.
    filters = parse_filters({name: raw for name, raw in values.items() if name not in task.parameters.names})
    explainer = task.explainer()
    best = lookup(workspace, task, filters)
    explanation = explainer and asdict(explainer.explain(best["tiling"]))
    views: dict[str, Any] = {"Best": {**best, "explanation": explanation}}
    tiling_names, window_names = task.parameters.names, [each.name for each in _WINDOW_FIELDS]
    problem_values = {name: raw for name, raw in values.items() if name not in (*tiling_names, *window_names)}
    found: dict[str, Any] = {"best": best, "views": views, "problem_values": problem_values}
    found["tiling_fields"] = task.parameters.fields
    try:
        found["snippets"] = snippets(workspace, task, filters)
    except (InputError, NoTilingError) as error:
        found["no_snippet"] = str(error)
    try:
        if changes := _changes(task, values, best["tiling"]):
            found["changes"] = changes
            changed = _changed(workspace, task, best["tiling"] | changes)
            if changed["status"] == "ok":
                views["Yours"] = changed
                found["suspect"] = changed["tiling"] in workspace.store.suspect_tilings(task)
            else:
                found["violations"] = changed["violations"]
                if nearest := _nearest_legal(task, best["tiling"], changes):
                    found["nearest"] = url("/", problem_values | nearest)
    except InputError as error:
        found |= {"bad_change": str(error), "changes": values}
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


def _nearest_legal(task: Task, best: Tiling, changes: Tiling) -> Tiling | None:
    """Return how a legal tiling with these changes differs from `best`. One field often drags others."""
    with suppress(NoTilingError):
        pinned = _pinned(task, dict(task.pins) | changes)
        cost = pinned.cost()
        tiling = pinned.space().refit(best | changes) or (cost.estimate().tiling if cost else {})
        return {name: value for name, value in tiling.items() if value != best[name]}
    return None
