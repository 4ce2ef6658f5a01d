"""What a plan can be told: one name for each option and each member of a request's body."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from tilewright.analytical.capacity import MAX_CHIPS
from tilewright.analytical.capacity.constants import ENGINES
from tilewright.analytical.capacity.weights import SCHEMES
from tilewright.analytical.dtypes import ALIASES, DTYPES
from tilewright.analytical.errors import InputError
from tilewright.analytical.fields import Field, choice, flag, is_blank, quote, real_number, size
from tilewright.analytical.matmul.problem import FIELDS
from tilewright.analytical.operators import OP_FIELD

T = TypeVar("T")

MAX_BATCH = 1 << 16

_THOUSANDS = re.compile(r"[1-9]\d{0,2}(,\d{3})+(\.\d+)?", re.ASCII)
_MATMUL = {each.name: each for each in FIELDS}


def _amount(name: str, help: str, low: float = 1e-3, high: float = 1e12) -> Field:
    def parse(raw: object) -> float:
        text = str(raw).strip()
        if high == 1 and text.endswith("%"):
            number = real_number(name, text.removesuffix("%")) / 100
        else:
            number = real_number(name, text.replace(",", "") if _THOUSANDS.fullmatch(text) else raw)
        if not low <= number <= high:
            example = ", such as 0.7 or 70%" if high == 1 else ""
            raise InputError(f"{name} must be from {low:g} to {high:g}{example}, not {quote(raw)}")
        return number

    return Field(name, "number", help, parse)


def listed(raw: object, parse: Callable[[object], T]) -> list[T]:
    """Return the distinct values of a JSON list, or of text with commas between them."""
    items = raw if isinstance(raw, list | tuple) else [raw]
    parts = [part for item in items for part in (_split(item) if isinstance(item, str) else [item])]
    if any(isinstance(part, str) and len(part) == 3 and part[0] == "0" for part in parts[1:]):
        typed = ",".join(map(str, parts))
        raise InputError(f"a comma separates values here; write {quote(typed)} without one for thousands")
    return list(dict.fromkeys(parse(part) for part in parts if not is_blank(part)))


def _split(text: str) -> list[str]:
    """Return the values between commas. `2,048` is one, `64,128` is two, and `1,536` raises `InputError`."""
    parts = []
    for piece in re.split(r",\s+", text.strip()):
        match = re.fullmatch(r"([1-9]\d?),(\d{3})", piece, re.ASCII)
        if match and match[2][0] == "0":
            parts.append(match[1] + match[2])
        elif match and int(match[2]).bit_count() > 1:
            raise InputError(
                f"{quote(piece)} may be one value or two; write {match[1]}{match[2]} for one, "
                f"or '{match[1]}, {match[2]}' with a space for two"
            )
        else:
            parts += piece.split(",")
    return parts


_WEIGHT_TYPES = (*_MATMUL["dtype"].choices, *SCHEMES)
_SPELLINGS = {**ALIASES, "w8a8": "int8"}
DTYPE = choice(
    "dtype",
    "Type of weights and of what they multiply. Default: the config's, or a row's own.",
    _WEIGHT_TYPES,
    _SPELLINGS,
)
EXPERT_DTYPE = choice(
    "expert_dtype", "Type of the routed experts alone. Default: dtype.", _WEIGHT_TYPES, _SPELLINGS
)
KV_DTYPE = choice(
    "kv_dtype",
    "Type of the KV cache. Default: the checkpoint's, else its 16-bit type.",
    (name for name, each in DTYPES.items() if not each.mx and name not in ("int32", "int4")),
    ALIASES,
)
TP = size("tp", "Tensor parallelism: the chips that split attention and dense weights.", high=MAX_CHIPS)
EP = size("ep", "Expert parallelism: the sets that the routed experts are dealt into.", high=MAX_CHIPS)
BATCH = size(
    "batch", "Sequences that one replica serves at once. Default: the largest that works.", high=MAX_BATCH
)
PROMPT = size("prompt", "Tokens in a prompt. Default: 1024.").with_default(1024)
BATCH_SIZES = Field(
    "batch_sizes",
    "string",
    "Decode batches, such as 1,16,64. Default: a series, and the plan's own.",
    lambda raw: ", ".join(map(str, listed(raw, size("batch_sizes", "", high=MAX_BATCH).parse))),
)

ENGINE = choice(
    "engine",
    "The server, or the vendor's offline loop. Default: vllm.",
    ENGINES,
    {"vllm-ascend": "vllm", "vllm_ascend": "vllm", "cann-recipes": "recipes"},
).with_default("vllm")
PHASE = choice(
    "phase",
    "What the chips do; split gives prefill and decode a pool each. Default: both.",
    ("both", "prefill", "decode", "split"),
).with_default("both")
PREFILL_LAYOUT = (
    size("prefill_tp", "With phase split: tp of the prefill pool. Default: tp.", high=MAX_CHIPS),
    size("prefill_ep", "With phase split: ep of the prefill pool. Default: ep.", high=MAX_CHIPS),
)
DRAFT_TOKENS = size(
    "draft_tokens", "Speculative tokens that a step verifies beyond the first. Default: 0.", low=0, high=64
).with_default(0)
ACCEPTED = _amount("accepted", "With draft_tokens: the mean tokens that a sequence gains in a step.", 1, 1e6)
OUTPUT = size("output", "Tokens in an answer. Default: 256.").with_default(256)

VARIED = (DTYPE, EXPERT_DTYPE, KV_DTYPE, TP, EP, BATCH)
"""Like `chip`, each takes several values, and the answer is then a comparison."""
COMPARE = flag("compare", "Compare every layout, instead of choosing one.")
UTILISATION = _amount(
    "utilisation", "The share of time that chips may be busy. Default: 0.7.", 0.01, 1
).with_default(0.7)
DEMAND = (
    PROMPT,
    OUTPUT,
    DRAFT_TOKENS,
    ACCEPTED,
    _amount("tokens_per_s", "The target rate of output tokens, over all replicas."),
    _amount("requests_per_s", "The target rate of requests, instead."),
    _amount("max_ttft_ms", "Limit on the time to the first token."),
    _amount("max_tpot_ms", "Limit on the mean time per output token."),
    size(
        "prefill_batch", "Prompts that an attention group prefills at once. Default: 1.", high=1024
    ).with_default(1),
    size(
        "chunk_tokens", "The most tokens in one prefill pass. Default: 8192.", low=16, high=1 << 17
    ).with_default(8192),
    _amount("hbm_share", "The share of HBM for weights and KV cache. Default: 0.9.", 0.01, 1).with_default(
        0.9
    ),
)
RATES = (
    _amount("attention_tflops", "Attention's rate of arithmetic. Default: as fitted."),
    _amount("attention_tb_per_s", "Attention's rate of reading. Default: as fitted."),
    _amount("vector_tb_per_s", "The rate of norms, residuals and token sorting. Default: as fitted."),
    _amount("link_gb_per_s", "One chip's rate of sending within a node. Default: its usual server's."),
    _amount("network_gb_per_s", "One chip's rate of sending between nodes. Default: likewise."),
    size("node_chips", "Chips in a node. Default: likewise.", high=MAX_CHIPS),
    _amount("collective_us", "The fixed time of one collective. Default: as fitted.", 0, 1e6),
)
KERNEL = (
    replace(_MATMUL["kernel"], help="Kernel family. Default: a library's, which is stock or tiles."),
    _MATMUL["b_layout"],
)
PASSES = _amount("passes_per_s", "For a table without call rates, or a profile: how often all of it runs.")
ROW_DEFAULTS = (OP_FIELD, _MATMUL["out_dtype"], _MATMUL["a_layout"], _MATMUL["l2"])

MODEL_ONLY = (*VARIED[1:], ENGINE, PHASE, *PREFILL_LAYOUT, COMPARE, *DEMAND, *RATES)
TABLE_ONLY = (PASSES, *ROW_DEFAULTS)
PLAN_FIELDS = (DTYPE, *MODEL_ONLY, UTILISATION, *KERNEL, *TABLE_ONLY)

RUN_FIELDS = (ENGINE, PHASE, TP, EP, EXPERT_DTYPE, KV_DTYPE, PROMPT, OUTPUT, DRAFT_TOKENS, ACCEPTED)
"""With `chip`, `dtype` and `batch`, the set-up of a server whose runs are given to `calibrate`."""

CONFIG_FIELDS = (TP, EP, EXPERT_DTYPE, PROMPT, DRAFT_TOKENS, BATCH_SIZES)
"""What turns a config into shapes, for the commands that take shapes."""
