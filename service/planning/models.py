"""Use case: plan for a language model, or compare chips, dtypes and layouts for it."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

from tilewright.analytical.capacity.architecture import Architecture
from tilewright.analytical.capacity.serving import BATCH_SIZES, Point
from tilewright.analytical.errors import InputError
from tilewright.service.planning.breakdown import ERROR_BAND, breakdown, evidence_shares
from tilewright.service.planning.documents import (
    ModelComparison,
    ModelFigures,
    ModelName,
    ModelPlan,
    Refusal,
    Terms,
)
from tilewright.service.planning.pricing import Prices
from tilewright.service.planning.replicas import Planner, placement
from tilewright.service.planning.request import PlanRequest
from tilewright.service.workspace import Workspace

_THREADS = 3
"""Half of a comparison's time is compiled code that frees the GIL, so more threads would only wait."""

DEFINITIONS = {
    "replica_chips": "The chips of one copy of the model: the larger of tp and ep.",
    "batch": "Sequences that one replica decodes at once. Unless given: the largest of a series of "
    f"sizes, up to {BATCH_SIZES[-1]} for each group of tp chips, that fits and keeps the limits.",
    "max_batch": "The most sequences whose full KV cache fits beside the weights, in hbm_share of HBM.",
    "ttft_ms": "Time to the first token: one prefill, with no wait in a queue.",
    "decode_step_ms": "One token for each sequence, at the mean context, with no prefill between.",
    "tpot_ms": "Mean time per output token after the first: a decode step, plus the pauses while the batch's "
    "other sequences are prefilled.",
    "tokens_per_s_per_chip": "Output tokens only, with prefill and decode on the same, fully busy chips.",
    "prefill_tokens_per_s_per_chip": "Prompt tokens, on chips that only prefill.",
    "decode_tokens_per_s_per_chip": "Output tokens, on chips that only decode.",
    "chips_needed": "The chips of the whole replicas that give tokens_per_s at the utilisation.",
    "error_band": ERROR_BAND,
}
LEFT_OUT = [
    "queueing, the host's scheduling and launch gaps, tokenising and sampling",
    "softmax, rotary embedding, KV-cache writes, top-k, and quantising a matmul's input",
    "uneven load on experts or attention groups, and any spread of prompt and output lengths",
    "activations and buffers in HBM, beyond what hbm_share leaves free",
    "gains from overlapping communication, fusing kernels, prefix caching and speculative decoding",
]


def plan_model(
    workspace: Workspace, model: Architecture, request: PlanRequest
) -> ModelPlan | Refusal | ModelComparison:
    """A comparison if the request varies anything. Raises `InputError`."""
    planner = Planner(model, request, Prices(workspace.store))
    variants = planner.variants()
    if request.variants > 1 or request.values.get("compare"):
        with ThreadPoolExecutor(_THREADS) as pool:
            outcomes = list(pool.map(planner.solve, variants))
        points = [each for each in outcomes if isinstance(each, Point)]
        points.sort(key=lambda each: (each.chips_needed() or 0, -each.tokens_per_s_per_chip()))
        return {
            "status": "ok" if points else "no-plan",
            "kind": "model-comparison",
            **_name(model),
            "demand": asdict(planner.demand()),
            "plans": list(map(_figures, points)),
            "refused": [each for each in outcomes if not isinstance(each, Point)],
            **_terms(planner),
        }
    outcome = planner.solve(*variants)
    if isinstance(outcome, Point):
        return _plan(outcome, planner)
    if outcome["status"] == "invalid":
        raise InputError(outcome["reason"])
    return {"kind": "refusal", **_name(model), **outcome}


def _name(model: Architecture) -> ModelName:
    return {"model": model.name, "parameters": model.parameters, "active_parameters": model.active_parameters}


def _terms(planner: Planner) -> Terms:
    return {
        "definitions": DEFINITIONS,
        "left_out": LEFT_OUT,
        "notes": [*planner.notes, *planner.prices.notes()],
    }


def _plan(point: Point, planner: Planner) -> ModelPlan:
    replica = point.replica
    return {
        "status": "ok",
        "kind": "model",
        **_name(planner.model),
        **_figures(point),
        "chip_cores": {"cube": replica.chip.cube_cores, "vector": replica.chip.vector_cores},
        "demand": asdict(replica.demand),
        "rates": asdict(replica.rates),
        "prefill": breakdown(point.prefill),
        "decode": breakdown(point.decode),
        **_terms(planner),
    }


def _figures(point: Point) -> ModelFigures:
    replica, prefill, decode = point.replica, point.prefill, point.decode
    shard, demand = replica.shard, replica.demand
    ranges = {
        "ttft_ms": [prefill.low_us / 1e3, prefill.high_us / 1e3],
        "tpot_ms": [point.tpot_us("low_us") / 1e3, point.tpot_us("high_us") / 1e3],
        "decode_step_ms": [decode.low_us / 1e3, decode.high_us / 1e3],
        "tokens_per_s_per_chip": [
            point.tokens_per_s_per_chip("high_us"),
            point.tokens_per_s_per_chip("low_us"),
        ],
    }
    if demand.tokens_per_s:
        ranges["chips_needed"] = [point.chips_needed("low_us") or 0, point.chips_needed("high_us") or 0]
    return {
        **placement(shard.model, replica.chip, shard.dtypes, shard.layout),
        "batch": point.batch,
        "max_batch": replica.max_batch,
        "ttft_ms": prefill.time_us / 1e3,
        "tpot_ms": point.tpot_us() / 1e3,
        "decode_step_ms": decode.time_us / 1e3,
        "tokens_per_s_per_chip": point.tokens_per_s_per_chip(),
        "prefill_tokens_per_s_per_chip": point.prompts
        * demand.prompt
        / prefill.time_us
        * 1e6
        / replica.chips,
        "decode_tokens_per_s_per_chip": point.batch / decode.time_us * 1e6 / replica.chips,
        "chips_needed": point.chips_needed(),
        "weight_bytes": round(shard.weight_bytes),
        "kv_bytes": round(replica.cache_bytes(point.batch)),
        "hbm_bytes": round(replica.chip.hbm_gib * 2**30),
        "padding": list(shard.padding),
        "error_band": point.cycle_us("high_us") / point.cycle_us() - 1,
        "evidence_shares": evidence_shares([(point.rounds, prefill), (demand.output - 1, decode)]),
        "ranges": ranges,
    }
