"""The Results pages: what the store holds, one problem's past, and what lookups miss."""

from collections.abc import Mapping
from typing import Any

from fastapi import APIRouter, Request, Response

from tilewright.analytical.errors import InputError
from tilewright.analytical.fields import choice
from tilewright.analytical.operator import Task
from tilewright.service import history
from tilewright.service.exporting import Target, export
from tilewright.service.list_results import (
    PAGE_FIELDS,
    matching_tasks,
    parse_page,
    search_fields,
    search_results,
)
from tilewright.service.misses import most_wanted, tune_most_wanted, why_simulation_fails
from tilewright.service.pages import forms
from tilewright.service.pages.charts.convergence import convergence
from tilewright.service.pages.links import task_parameters
from tilewright.service.pages.rendering import redirect, render, render_form
from tilewright.service.request import (
    DEFAULT_MISSES,
    MISS_FIELDS,
    Wanted,
    parse_filters,
    parse_values,
    request_task,
)
from tilewright.service.web.downloads import download, export_download
from tilewright.service.web.requests import query_values
from tilewright.service.workspace import Workspace
from tilewright.storage.best import ANY

_MISS_NAMES = [each.name for each in MISS_FIELDS]
_FORMAT = choice("format", "", ("csv", "json", "header"))
_MOST_PLOTTED = 2000


def add_routes(routes: APIRouter, workspace: Workspace) -> None:
    _add_search(routes, workspace)
    _add_history(routes, workspace)
    _add_misses(routes, workspace)


def _add_search(routes: APIRouter, workspace: Workspace) -> None:
    def names() -> list[str]:
        return [each.name for each in search_fields(workspace.catalogue)]

    @routes.get("/results")
    def search(request: Request) -> Response:
        values = query_values(request, names())
        found, error = None, None
        try:
            found = {**search_results(workspace, values), "page": parse_page(values)}
        except InputError as refusal:
            error = refusal
        catalogue = workspace.catalogue
        fields = forms.with_menus(search_fields(catalogue), catalogue)
        return render_form(
            request,
            "results.html",
            error,
            found=found,
            values=values,
            fields={each.name: each for each in fields},
            sizes=catalogue.size_names,
            formats=_FORMAT.choices,
        )

    @routes.get("/results/download")
    def download_results(request: Request) -> Response:
        values = query_values(request, [*names(), "format"])
        name = str(_FORMAT.parse(values.pop("format", "csv")))
        made = export(workspace, map(Wanted, matching_tasks(workspace, values)), Target(name))
        return export_download(made.unless_empty(), name)


def _add_history(routes: APIRouter, workspace: Workspace) -> None:
    def asked(request: Request) -> tuple[Task, Mapping[str, str]]:
        operator = workspace.catalogue.operator_of(request.query_params)
        values = query_values(request, [*task_parameters(operator), *(each.name for each in PAGE_FIELDS)])
        return request_task(operator, values, workspace.catalogue), values

    @routes.get("/results/history")
    def past(request: Request) -> Response:
        task, values = asked(request)
        known, page = history.history(workspace, task), parse_page(values)
        skipped = max(0, known["trials"] - _MOST_PLOTTED)
        latest = history.trials(workspace, task, skipped, _MOST_PLOTTED)
        numbers = {each["id"]: number for number, each in enumerate(latest["trials"], skipped + 1)}
        context: dict[str, Any] = {
            "trials": history.trials(workspace, task, *page)["trials"],
            "charts": {
                setting: convergence({numbers[each["id"]]: each for each in runs}, known["refused"])
                for setting, runs in history.by_setting(latest["trials"]).items()
            },
            "plotted": len(latest["trials"]),
            "cannot_tune": why_simulation_fails(workspace, task, ANY),
        }
        return render(request, "history.html", known=known, values=values, page=page, **context)

    @routes.get("/results/study")
    def study(request: Request) -> Response:
        task, _ = asked(request)
        return download(history.optuna_study(workspace, task), f"study-{task.shape}.log", "text/plain")


def _add_misses(routes: APIRouter, workspace: Workspace) -> None:
    def asked(request: Request) -> tuple[dict[str, str], int]:
        values = query_values(request, [*_MISS_NAMES, "offset"])
        return values, parse_page({"offset": values.pop("offset", None)})[0]

    @routes.get("/results/misses")
    def misses(request: Request) -> Response:
        values, offset = asked(request)
        found, limit, error = [], DEFAULT_MISSES, None
        try:
            found = most_wanted(workspace, values, offset)
            limit = parse_values(MISS_FIELDS[:1], values).get("limit", limit)
        except InputError as refusal:
            error = refusal
        obstacles = [
            why_simulation_fails(workspace, workspace.task(each), parse_filters(each.get("filters", {})))
            for each in found
        ]
        return render_form(
            request,
            "misses.html",
            error,
            misses=list(zip(found, obstacles, strict=True)),
            values=values,
            fields=forms.with_menus(workspace.catalogue.widened(MISS_FIELDS), workspace.catalogue),
            offset=offset,
            limit=limit,
            has_more=bool(found and most_wanted(workspace, values | {"limit": "1"}, offset + limit)),
        )

    @routes.post("/results/misses")
    def tune_misses(request: Request) -> Response:
        return redirect(f"/jobs/{tune_most_wanted(workspace, *asked(request))['id']}")
