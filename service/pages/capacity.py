"""The Capacity page. A plan's URL carries its input, so that sharing it needs nothing stored."""

import json
import zlib
from base64 import urlsafe_b64decode, urlsafe_b64encode

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool

from tilewright.analytical.errors import InputError, NoTilingError
from tilewright.service.pages import forms
from tilewright.service.pages.charts.frontier import frontier
from tilewright.service.pages.links import url
from tilewright.service.pages.rendering import redirect, render_form
from tilewright.service.planning.answering import answer
from tilewright.service.planning.fields import COMPARE, PLAN_FIELDS, VARIED
from tilewright.service.views import plans
from tilewright.service.web.requests import MAX_LISTED, MAX_TEXT_BYTES, query_values
from tilewright.service.workspace import Workspace

_MAX_PACKED = 6000
"""Common proxies refuse a URL of over 8 kB."""
_NAMES = ["chip", *(each.name for each in PLAN_FIELDS), "set", "allow"]
_COMMON = ("dtype", "tp", "prompt", "output", "tokens_per_s", "max_tpot_ms", COMPARE.name)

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
    def show(request: Request, form: forms.Upload, asked: bool = True) -> Response:
        plan, error = None, None
        try:
            plan = answer(workspace, *form.source(), form.values, MAX_LISTED) if asked else None
        except (InputError, NoTilingError) as refusal:
            error = refusal
        return render_form(
            request,
            "capacity.html",
            error,
            form=form,
            common=[
                forms.chip_menu(workspace.catalogue),
                *(each for each in PLAN_FIELDS if each.name in _COMMON),
            ],
            rare=[each for each in PLAN_FIELDS if each.name not in _COMMON],
            listed=["chip", *(each.name for each in VARIED)],
            examples=_EXAMPLES,
            plan=plan,
            view=plans,
            shareable=request.method == "GET",
            frontier=frontier(plan["plans"]) if plan and plan["kind"] == "model-comparison" else None,
        )

    @routes.get("/capacity")
    def page(request: Request) -> Response:
        values = query_values(request, ["input", *_NAMES])
        text = _unpacked(values.pop("input")) if "input" in values else ""
        return show(request, forms.Upload(values, text, None), asked=bool(text))

    def submitted(request: Request, form: forms.Upload) -> Response:
        if packed := _for_url(form):
            return redirect(url("/capacity", form.values, input=packed))
        return show(request, form)

    @routes.post("/capacity")
    async def submit(request: Request) -> Response:
        async with forms.uploaded(request, _NAMES) as form:
            return await run_in_threadpool(submitted, request, form)


def _for_url(form: forms.Upload) -> str | None:
    """Return the form's input packed for a URL, or None unless it is text that fits."""
    try:
        source, _ = form.source()
        content = source.read(MAX_TEXT_BYTES + 1)
        source.seek(0)
        content.decode()
    except (InputError, UnicodeDecodeError):
        return None
    fits = 0 < len(content) <= MAX_TEXT_BYTES and len(packed := _packed(content)) <= _MAX_PACKED
    return packed if fits else None
