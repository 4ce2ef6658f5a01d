"""The Capacity page. A plan's URL carries its input or, if that is too large, names the server's copy."""

import json
import zlib
from base64 import urlsafe_b64decode, urlsafe_b64encode

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool

from tilewright.analytical.errors import InputError, NoTilingError
from tilewright.service.list_results import parse_page
from tilewright.service.pages import forms
from tilewright.service.pages.charts.frontier import frontier
from tilewright.service.pages.links import url
from tilewright.service.pages.plan_tables import linked_comparison
from tilewright.service.pages.rendering import redirect, render_form
from tilewright.service.planning.answering import answer
from tilewright.service.planning.fields import COMPARE, PLAN_FIELDS, VARIED
from tilewright.service.views import plans
from tilewright.service.views.tables import Document
from tilewright.service.web.requests import MAX_LISTED, MAX_TEXT_BYTES, query_values
from tilewright.service.workspace import Workspace

_MAX_PACKED = 6000
"""Common proxies refuse a URL of over 8 kB."""
_MAX_UNPACKED = MAX_TEXT_BYTES // 2
"""The text goes into the form's box, and a browser sends each of its line ends as two bytes."""
_NAMES = ["chip", *(each.name for each in PLAN_FIELDS), "set", "allow"]
_COMMON = (
    *("dtype", "engine", "phase", "tp", "batch", "prompt", "output"),
    *("tokens_per_s", "max_tpot_ms", "passes_per_s", COMPARE.name),
)

_MODEL = {
    "model_type": "llama",
    "vocab_size": 128256,
    "hidden_size": 8192,
    "intermediate_size": 28672,
    "num_hidden_layers": 80,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "torch_dtype": "bfloat16",
}
_TABLE = "M,N,K,dtype,calls_per_second\n128,7168,2048,bf16,90000\n4096,4096,7168,int8,4000\n"


def _packed(content: bytes) -> str:
    return urlsafe_b64encode(zlib.compress(content, 9)).decode().rstrip("=")


def _unpacked(packed: str) -> str:
    inflater = zlib.decompressobj()
    try:
        text = inflater.decompress(urlsafe_b64decode(packed + "=="), MAX_TEXT_BYTES + 1).decode()
    except (ValueError, zlib.error):
        text = ""
    if not (text and inflater.eof):
        raise InputError("this link is damaged: its input was cut short or changed")
    return text


_CONFIG = _packed(json.dumps(_MODEL, indent=2).encode())
_EXAMPLES = {
    "A dense 70B model at 20,000 tokens/s": {"input": _CONFIG, "tokens_per_s": 20000, "max_tpot_ms": 50},
    "The same across chips and dtypes": {"input": _CONFIG, "chip": "950PR,950DT,910B2", "dtype": "bf16,int8"},
    "A table of shapes and call rates": {"input": _packed(_TABLE.encode())},
}


def add_routes(routes: APIRouter, workspace: Workspace) -> None:
    def show(request: Request, form: forms.Upload, source: dict[str, str], offset: int = 0) -> Response:
        """Render the plan for a form. `source` is the parameter by which links name its input."""
        plan: Document | None = None
        error = None
        try:
            if form.has_input or request.method == "POST":
                plan = answer(workspace, *form.source(), form.values, MAX_LISTED)
        except (InputError, NoTilingError) as refusal:
            error = refusal
        values, compared = form.values | source, plan.get("plans") if plan else None
        by_name = {each.name: each for each in PLAN_FIELDS}
        return render_form(
            request,
            "capacity.html",
            error,
            form=form,
            values=values,
            offset=offset,
            common=[forms.chip_menu(workspace.catalogue), *(by_name[name] for name in _COMMON)],
            rare=[each for each in PLAN_FIELDS if each.name not in _COMMON],
            listed=["chip", *(each.name for each in VARIED)],
            examples=_EXAMPLES,
            plan=plan,
            view=plans,
            comparison=linked_comparison(plan, values, offset) if plan and compared else None,
            frontier=frontier(plan["plans"]) if plan and plan["kind"] == "model-comparison" else None,
        )

    @routes.get("/capacity")
    def page(request: Request) -> Response:
        values = query_values(request, ["input", "upload", "offset", *_NAMES])
        offset, _ = parse_page({"offset": values.pop("offset", None)})
        packed, key = values.pop("input", ""), values.pop("upload", "")
        if not key:
            return show(
                request, forms.Upload(values, packed and _unpacked(packed)), {"input": packed}, offset
            )
        with forms.reopened(values, key) as form:
            if form.file and not form.name:
                form = form._replace(text=form.file.read().decode(), file=None)
            return show(request, form, {"upload": key}, offset)

    def submitted(request: Request, form: forms.Upload) -> Response:
        if form.fault or not form.has_input:
            return show(request, form, {})
        if packed := _for_url(form):
            return redirect(url("/capacity", form.values, input=packed))
        # Typed text is kept as a file with no name, and goes back into its box.
        key = form._replace(file=form.source()[0]).kept().key
        return redirect(url("/capacity", form.values, upload=key))

    @routes.post("/capacity")
    async def submit(request: Request) -> Response:
        async with forms.uploaded(request, _NAMES) as form:
            return await run_in_threadpool(submitted, request, form)


def _for_url(form: forms.Upload) -> str | None:
    """Return the form's input packed for a URL, or None unless it is text that fits."""
    source, _ = form.source()
    content = source.read(_MAX_UNPACKED + 1)
    source.seek(0)
    try:
        content.decode()
    except UnicodeDecodeError:
        return None
    fits = 0 < len(content) <= _MAX_UNPACKED and len(packed := _packed(content)) <= _MAX_PACKED
    return packed if fits else None
