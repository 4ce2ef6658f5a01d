"""Use case: plan for a language model, or compare chips, dtypes and layouts for it."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict

from tilewright.analytical.capacity.architecture import Architecture
from tilewright.analytical.capacity.search import MAX_GROUP_BATCH
from tilewright.analytical.capacity.serving import Point
from tilewright.analytical.errors import InputError
from tilewright.analytical.fields import Value
from tilewright.service.planning.breakdown import breakdown, evidence_shares
from tilewright.service.planning.documents import (
    ModelComparison,
    ModelFigures,
    ModelName,
    ModelPlan,
    PoolFigures,
    Refusal,
    Terms,
)
from tilewright.service.planning.pricing import Prices
from tilewright.service.planning.replicas import Planner
from tilewright.service.planning.request import PlanRequest
from tilewright.service.planning.solving import Deployment, Solver, chips_needed, placement
from tilewright.service.workspace import Workspace

DEFINITIONS = {
    "replica_chips": "The chips of one copy of the model: the larger of tp and ep.",
    "batch": "Sequences that one replica serves at once. Unless given: the most that fit and keep the "
    f"limits, up to {MAX_GROUP_BATCH:,} for each group of tp chips.",
    "max_batch": "The most sequences whose full KV cache fits beside the weights, in hbm_share of HBM.",
    "ttft_ms": "Time to the first token: one prefill, with no wait in a queue.",
    "decode_step_ms": "One step for all sequences, with its draft, at the mean context, with no prefill.",
    "tpot_ms": "Mean time per output token after the first: a decode step over the tokens that it gains, "
    "plus the pauses while the batch's other sequences are prefilled.",
    "tokens_per_s_per_chip": "Output tokens only, over all of the plan's chips when they are fully busy.",
    "prefill_tokens_per_s_per_chip": "Prompt tokens, on chips that only prefill.",
    "decode_tokens_per_s_per_chip": "Output tokens, on chips that only decode.",
    "chips_needed": "The chips of the whole replicas that give tokens_per_s at the utilisation.",
    "error_band": "Nine in ten figures of real servers lay within this share of the plan, above or below, "
    "when their set-up was left out of the fit. What is left out is in no band.",
}
LEFT_OUT = [
    "queueing, tokenising, and any spread of prompt and output lengths",
    "activations and buffers in HBM, beyond what hbm_share leaves free",
    "sending the KV cache from a prefill pool to a decode pool",
    "gains from prefix caching, and from pipeline, context or sequence parallelism",
    "decoding without graph mode, where the host sets the pace",
]


def plan_model(
    workspace: Workspace, model: Architecture, request: PlanRequest
) -> ModelPlan | Refusal | ModelComparison:
    """Return a comparison if the request varies anything. Raises `InputError`."""
    with _collector_paused():
        # All but the answer is freed before the collector runs again.
        return _answer(Planner(model, request, Prices(workspace.store), workspace.catalogue))


def _answer(planner: Planner) -> ModelPlan | Refusal | ModelComparison:
    model, request = planner.model, planner.request
    outcomes = list(map(Solver(planner).solve, planner.variants()))
    if request.variants > 1 or request.values.get("compare"):
        plans = [_figures(each, planner) for each in outcomes if isinstance(each, tuple)]
        return {
            "status": "ok" if plans else "no-plan",
            "kind": "model-comparison",
            **_name(model),
            "demand": _demand(planner, None),
            "plans": sorted(
                plans, key=lambda each: (each["chips_needed"] or 0, -each["tokens_per_s_per_chip"])
            ),
            "refused": [each for each in outcomes if not isinstance(each, tuple)],
            **_terms(planner),
        }
    (outcome,) = outcomes
    if isinstance(outcome, tuple):
        return _plan(outcome, planner)
    if outcome["status"] == "invalid":
        raise InputError(outcome["reason"])
    return {"kind": "refusal", **_name(model), **outcome}


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Hold off the cycle collector, whose passes over a comparison's many small tuples would free nothing."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _name(model: Architecture) -> ModelName:
    return {"model": model.name, "parameters": model.parameters, "active_parameters": model.active_parameters}


def _demand(planner: Planner, batch: int | None) -> dict[str, Value]:
    return {**asdict(planner.demand), "batch": batch, "phase": planner.phase, "engine": planner.engine}


def _terms(planner: Planner) -> Terms:
    return {
        "definitions": DEFINITIONS,
        "left_out": LEFT_OUT,
        "notes": [*planner.notes, *planner.prices.notes()],
    }


def _plan(points: Deployment, planner: Planner) -> ModelPlan:
    prefill, decode, replica = points[0].prefill, points[-1].decode, points[-1].replica
    return {
        "status": "ok",
        "kind": "model",
        **_name(planner.model),
        **_figures(points, planner),
        "chip_cores": {"cube": replica.chip.cube_cores, "vector": replica.chip.vector_cores},
        "demand": _demand(planner, replica.demand.batch),
        "rates": dict(replica.rates.figures),
        "prefill": breakdown(prefill) if prefill.lines else None,
        "decode": breakdown(decode) if decode.lines else None,
        **_terms(planner),
    }


def _pool(point: Point) -> PoolFigures:
    replica = point.replica
    return {
        "tp": replica.shard.layout.tp,
        "ep": replica.shard.layout.ep,
        "replica_chips": replica.chips,
        "batch": point.batch,
        "max_batch": replica.max_batch,
        "chips_needed": point.chips_needed(),
        "weight_bytes": round(replica.weight_bytes),
        "kv_bytes": round(replica.cache_bytes(point.batch)),
        "redundant_experts": replica.shard.redundant_experts,
    }


def _figures(points: Deployment, planner: Planner) -> ModelFigures:
    """Return a deployment's figures.

    With two pools, the layout, the batch and the memory are those of the decode pool.
    """
    first, last = points[0], points[-1]
    replica, band = last.replica, planner.calibrations[last.replica.chip].bands[planner.engine]
    ttft_ms, step_ms = first.ttft_ms, last.decode.time_us / 1e3 or None
    per_chip = 1 / sum(1 / each.tokens_per_s_per_chip for each in points)
    banded = {
        "ttft_ms": ttft_ms,
        "tpot_ms": last.tpot_ms,
        "decode_step_ms": step_ms,
        "tokens_per_s_per_chip": per_chip,
    }
    ranges = {
        name: [each / (1 + band), each * (1 + band)] for name, each in banded.items() if each is not None
    }
    if replica.demand.tokens_per_s:
        ranges["chips_needed"] = [chips_needed(points, speed) or 0 for speed in (1 + band, 1 / (1 + band))]
    prompt_tokens = first.prompts * replica.demand.prompt
    # Each pool's share of the chips' time, for one request.
    costs = [
        (repeats * each.replica.chips / each.batch, cost)
        for each in points
        for repeats, cost in ((each.rounds, each.prefill), (each.steps, each.decode))
    ]
    return {
        **placement(planner.model, replica.chip, replica.shard.dtypes, replica.shard.layout),
        **_pool(last),
        "ttft_ms": ttft_ms,
        "tpot_ms": last.tpot_ms,
        "decode_step_ms": step_ms,
        "tokens_per_s_per_chip": per_chip,
        "prefill_tokens_per_s_per_chip": ttft_ms and prompt_tokens / ttft_ms * 1e3 / first.replica.chips,
        "decode_tokens_per_s_per_chip": step_ms
        and last.decoding * replica.demand.accepted / step_ms * 1e3 / replica.chips,
        "chips_needed": chips_needed(points),
        "hbm_bytes": round(replica.chip.hbm_gib * 2**30),
        "pools": {each.replica.demand.phase: _pool(each) for each in points} if len(points) > 1 else None,
        "padding": list(dict.fromkeys(text for each in points for text in each.replica.shard.padding)),
        "error_band": band,
        "evidence_shares": evidence_shares(costs),
        "ranges": ranges,
    }
