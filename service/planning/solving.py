"""The best deployment of a variant or, if it has none, the reason and the options that would give one."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

from tilewright.analytical.capacity.architecture import Architecture
from tilewright.analytical.capacity.layouts import Layout
from tilewright.analytical.capacity.search import choose
from tilewright.analytical.capacity.serving import Point, Replica
from tilewright.analytical.capacity.weights import Dtypes
from tilewright.analytical.chips import Chip
from tilewright.analytical.errors import NoTilingError
from tilewright.service.planning.documents import Placement, Refused, RefusedStatus, Remedy
from tilewright.service.planning.replicas import Planner, Pool, Variant

Deployment = tuple[Point, ...]
"""A point for each pool of a variant."""


class Solver:
    def __init__(self, planner: Planner) -> None:
        self._planner = planner
        # The refusals of a comparison mostly share their remedies.
        self._points = cache(partial(_choose, planner))

    def solve(self, variant: Variant) -> Deployment | Refused:
        planner, last = self._planner, variant.pools[-1]
        if fault := planner.fault(variant):
            return self._refused(variant, planner.layouts(last.tp, last.ep)[0], "invalid", fault)
        try:
            points = self._points(variant)
            if None in points:
                return self._overflow(variant, variant.pools[points.index(None)])
            deployment = tuple(each for each in points if each)
            late = next((each for each in deployment if each.lateness > 1), None)
            return self._too_slow(variant, late) if late else deployment
        except NoTilingError as error:
            return self._refused(variant, planner.layouts(last.tp, last.ep)[0], "no-tiling", str(error))

    def _refused(
        self,
        variant: Variant,
        layout: Layout,
        status: RefusedStatus,
        reason: str,
        remedies: Sequence[Remedy] = (),
    ) -> Refused:
        return {
            **placement(self._planner.model, variant.chip, variant.dtypes, layout),
            "status": status,
            "reason": reason
            + "; it works with " * bool(remedies)
            + ", or with ".join(map(_remedy_text, remedies)),
            "remedies": list(remedies),
            "smallest_layout": None,
        }

    def _overflow(self, variant: Variant, pool: Pool) -> Refused:
        replica = max(
            self._planner.replicas(variant, pool), key=lambda each: (each.max_batch, -each.needed_bytes)
        )
        unrated = _with_demands(_unpinned(variant), tokens_per_s=None)
        smallest = self._points(unrated)[variant.pools.index(pool)]
        remedies = list(self._remedies(_unpinned(variant), free=True))
        if replica.max_batch:
            smaller = pool._replace(demand=replace(pool.demand, batch=replica.max_batch))
            remedies += self._remedies(
                variant._replace(pools=(*variant.pools[:-1], smaller)), batch=replica.max_batch
            )
        reason = _overflow_text(replica) + (
            "" if smallest else "; no layout fits" + " that batch" * bool(pool.demand.batch)
        )
        refused = self._refused(variant, replica.shard.layout, "does-not-fit", reason, remedies)
        if smallest:
            refused["smallest_layout"] = {
                **smallest.replica.shard.layout._asdict(),
                "chips": smallest.replica.chips,
            }
        return refused

    def _too_slow(self, variant: Variant, point: Point) -> Refused:
        layout = point.replica.shard.layout
        broken = " and ".join(
            f"{_rounded_up(ms):.10g} ms against {name} {limit:g}"
            for name, (ms, limit) in point.limited.items()
            if ms > limit
        )
        reason = f"the latency limit cannot be kept: at batch {point.batch}, {layout} takes {broken}"
        remedies = list(self._remedies(variant))
        if _unpinned(variant) != variant:
            others = self._remedies(_unpinned(variant), free=True)
            remedies += (each for each in others if not each["options"].keys() & point.limited.keys())
        return self._refused(variant, layout, "too-slow", reason, remedies)

    def _remedies(self, variant: Variant, free: bool = False, **options: float) -> Iterator[Remedy]:
        """Return the variant's plan, with its limits raised as far as it needs.

        With `free`, its layouts are named. It is solved again under those options, so it is what the user
        gets on typing them.
        """
        points = [each for each in self._points(variant) if each]
        if len(points) < len(variant.pools):
            return
        if free:
            prefixes = ("prefill_", "")[-len(points) :]
            for prefix, layout in zip(
                prefixes, layouts := [each.replica.shard.layout for each in points], strict=True
            ):
                options |= {f"{prefix}tp": layout.tp} | (
                    {f"{prefix}ep": layout.ep} if self._planner.model.experts else {}
                )
            pools = (Pool(pool.demand, *layout) for pool, layout in zip(variant.pools, layouts, strict=True))
            variant = variant._replace(pools=tuple(pools))
        limits = {
            name: _rounded_up(ms)
            for each in points
            for name, (ms, limit) in each.limited.items()
            if ms > limit
        }
        points = [each for each in self._points(_with_demands(variant, **limits)) if each]
        yield {
            "options": options | limits,
            "replica_chips": sum(each.replica.chips for each in points),
            "chips_needed": chips_needed(points),
        }


def _choose(planner: Planner, variant: Variant) -> list[Point | None]:
    return [choose(planner.replicas(variant, pool)) for pool in variant.pools]


def chips_needed(points: Sequence[Point], speed: float = 1.0) -> int | None:
    """Return the chips of all pools together, or None if no rate was asked for."""
    return sum(each.chips_needed(speed) or 0 for each in points) or None


def placement(model: Architecture, chip: Chip, dtypes: Dtypes, layout: Layout) -> Placement:
    return {
        "chip": chip.name,
        "dtype": dtypes.dense.name,
        "expert_dtype": dtypes.expert.name if model.experts else None,
        "kv_dtype": dtypes.kv,
        "tp": layout.tp,
        "ep": layout.ep,
        "replica_chips": layout.chips,
    }


def _unpinned(variant: Variant) -> Variant:
    return variant._replace(pools=tuple(Pool(each.demand, None, None) for each in variant.pools))


def _with_demands(variant: Variant, **changes: Any) -> Variant:
    return variant._replace(
        pools=tuple(each._replace(demand=replace(each.demand, **changes)) for each in variant.pools)
    )


def _rounded_up(ms: float) -> float:
    """Return a latency rounded up to three digits, so that it is kept when it is typed in as a limit."""
    digits = 2 - math.floor(math.log10(ms))
    return float(round(math.floor(ms * 10**digits + 1) / 10**digits, digits))


def _overflow_text(replica: Replica) -> str:
    batch = replica.demand.batch or 1
    weights, cache_gib, usable = (
        f"{each / 2**30:,.2f} GiB"
        for each in (replica.weight_bytes, replica.cache_bytes(batch), replica.usable_bytes)
    )
    return (
        f"{replica.shard.layout} overflows the HBM of {replica.chip.name}: each chip needs {weights} for "
        f"weights and {cache_gib} for the KV cache of batch {batch}, and has {usable} "
        f"({replica.demand.hbm_share:.0%} of it)"
    )


def _remedy_text(remedy: Remedy) -> str:
    options = ", ".join(f"{name} {value:.10g}" for name, value in remedy["options"].items())
    chips = remedy["chips_needed"] or remedy["replica_chips"]
    return f"{options}, on {chips:,} chip{'s' * (chips > 1)}"
