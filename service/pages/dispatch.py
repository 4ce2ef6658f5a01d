"""The Dispatch page: a few variants for ranges of shapes, and the loss against their number."""

from dataclasses import replace
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool

from tilewright.analytical.errors import InputError, NoTilingError
from tilewright.analytical.fields import text_field
from tilewright.service.dispatch.fields import FORMAT, MEDIA, VARIANTS, WEIGHTS
from tilewright.service.dispatch.options import RangeOptions
from tilewright.service.pages import forms
from tilewright.service.pages.charts.losses import losses
from tilewright.service.pages.links import url
from tilewright.service.pages.rendering import redirect, render_form
from tilewright.service.planning.fields import CONFIG_FIELDS
from tilewright.service.request import parse_options
from tilewright.service.views import dispatch as view
from tilewright.service.web.downloads import download
from tilewright.service.web.requests import query_values
from tilewright.service.workspace import Workspace

_SHAPES = text_field("shapes", "SHAPEs with ranges, such as 1..8192x7168x2048, with commas between them.")
_COMMON = ("op", "dtype", "kernel")
_EXAMPLES = {
    "A projection, M = 1 to 8192": {"shapes": "1..8192x7168x2048", "kernel": "tiles"},
    "Decoding on a 910B4": {"shapes": "1..256x4096x7168", "kernel": "api", "chip": "910B4", "variants": 4},
    "SwiGLU, 1 to 2048 rows": {"shapes": "1..2048x4096", "op": "swiglu", "variants": 4},
}


def add_routes(routes: APIRouter, workspace: Workspace) -> None:
    def names() -> list[str]:
        own = (each.name for each in (_SHAPES, VARIANTS, WEIGHTS, FORMAT, *CONFIG_FIELDS))
        return [*own, *workspace.catalogue.problem_fields, "set", "allow"]

    def show(request: Request, form: forms.Upload) -> Response:
        tables, error, format = [], None, form.values.pop("format", None)
        try:
            if form.values.get("shapes") or form.has_input:
                tables = _tables(workspace, form)
            if tables and format:
                return _download(tables, str(FORMAT.parse(format)))
        except (InputError, NoTilingError) as refusal:
            error = refusal
        catalogue = workspace.catalogue
        fields = {name: next(iter(owners.values())) for name, owners in catalogue.problem_fields.items()}
        fields["op"] = replace(fields["op"], choices=tuple(catalogue.operators))
        common = forms.with_menus([replace(fields[name], choices=()) for name in _COMMON[1:]], catalogue)
        rare = [
            each for name, each in fields.items() if name not in (*_COMMON, "chip", *catalogue.size_names)
        ]
        return render_form(
            request,
            "dispatch.html",
            error,
            form=form.kept(),
            common=[_SHAPES, fields["op"], forms.chip_menu(catalogue), *common, VARIANTS, WEIGHTS],
            rare=[forms.PINS_FIELD, *forms.allow_field(catalogue.operators.values()), *rare],
            of_config=[each for each in CONFIG_FIELDS if each.name not in fields],
            examples=_EXAMPLES,
            tables=[(each, losses(each)) for each in tables],
            view=view,
        )

    @routes.get("/dispatch")
    def page(request: Request) -> Response:
        return show(request, forms.Upload(query_values(request, names())))

    @routes.post("/dispatch")
    async def submit(request: Request) -> Response:
        async with forms.uploaded(request, names()) as form:
            if not form.has_input:
                return redirect(url("/dispatch", form.values))
            return await run_in_threadpool(show, request, form)


def _tables(workspace: Workspace, form: forms.Upload) -> list[Any]:
    """Return the form's tables. Its file weighs the shapes if there are some, and else gives them."""
    from tilewright.service.dispatch.request import with_files
    from tilewright.service.dispatch.tables import dispatch
    from tilewright.service.sources import read_source

    values = form.values
    if form.has_input:
        found = read_source(*form.source(), parse_options(values, workspace.catalogue, RangeOptions))
        values = with_files(values, None, found) if "shapes" in values else with_files(values, found, None)
    return dispatch(workspace, values)


def _download(tables: list[Any], format: str) -> Response:
    from tilewright.service.dispatch.exports import Output

    suffix, media_type = MEDIA[format]
    return download(Output(format).text(tables), f"dispatch{suffix}", media_type)
