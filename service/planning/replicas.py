"""A config and a request, turned into the replicas that could serve it."""

from collections.abc import Iterator
from functools import cache, cached_property, partial
from itertools import chain, product
from typing import NamedTuple

from tilewright.analytical.capacity.architecture import Architecture, Weights
from tilewright.analytical.capacity.layouts import Layout, layout_fault, layouts
from tilewright.analytical.capacity.rates import chip_notes, chip_rates
from tilewright.analytical.capacity.serving import Demand, Point, Replica, choose
from tilewright.analytical.capacity.shard import Dtypes, Shard
from tilewright.analytical.catalogue import Catalogue
from tilewright.analytical.chips import Chip
from tilewright.analytical.errors import InputError, NoTilingError
from tilewright.service.planning import fields
from tilewright.service.planning.documents import Placement, Refused, RefusedStatus
from tilewright.service.planning.pricing import LibraryOptions, Prices
from tilewright.service.planning.request import PlanRequest, check_variants

_STAND_INS = {"fp8": "int8", "mxfp8": "int8"}
"""What an 8-bit checkpoint is converted to for a chip without its type."""


class Variant(NamedTuple):
    """One row of a comparison, or the one plan."""

    chip: Chip
    dtypes: Dtypes
    batch: int | None
    layouts: list[Layout]
    """Those to choose among."""


class Planner:
    """One model under one request."""

    def __init__(self, model: Architecture, request: PlanRequest, prices: Prices) -> None:
        request.refuse(fields.TABLE_ONLY, "only for a table or a profile, not a model's config")
        if not model.experts:
            request.refuse([fields.EXPERT_DTYPE], f"this {model.name} has no experts")
        self.model, self.request, self.prices = model, request, prices
        self.notes = dict.fromkeys((*model.notes, *chain(*map(chip_notes, request.chips))))
        self._shard = cache(partial(Shard, model))
        self.options = {chip: self._options(chip) for chip in request.chips}
        self._demand = request.given((*fields.DEMAND, fields.UTILISATION))
        if requests_per_s := self._demand.pop("requests_per_s", None):
            if "tokens_per_s" in self._demand:
                raise InputError("give tokens_per_s or requests_per_s, not both")
            self._demand["tokens_per_s"] = requests_per_s * self.demand().output
        if (length := self.demand().prompt + self.demand().output) > (model.max_positions or length):
            self.notes[
                f"Sequences of {length:,} tokens exceed the config's {model.max_positions:,} positions."
            ] = None

    def demand(self, batch: int | None = None) -> Demand:
        return Demand(**self._demand, batch=batch)

    def _options(self, chip: Chip) -> LibraryOptions:
        values = {**self.request.given(fields.KERNEL), "chip": chip.name}
        options = LibraryOptions(Catalogue([chip]), values, self.request.pins, self.request.allow)
        options.check()
        return options

    def variants(self) -> list[Variant]:
        each = self.request.each
        choices = [layouts(self.model, tp, ep) for tp, ep in product(each("tp"), each("ep"))]
        if self.request.values.get("compare"):
            tps, eps = self.request.varied.get("tp"), self.request.varied.get("ep")
            more = [
                layout
                for layout in self._every_layout
                if (not tps or layout.tp in tps) and (not eps or layout.ep in eps)
            ]
            choices = [[layout] for layout in dict.fromkeys(chain(*choices, more))]
        kinds = list(product(self.request.chips, each("dtype"), each("expert_dtype"), each("kv_dtype")))
        check_variants(len(kinds) * len(each("batch")) * len(choices))
        return [
            Variant(chip, self._dtypes(chip, *dtypes), batch, found)
            for (chip, *dtypes), batch, found in product(kinds, each("batch"), choices)
        ]

    def _dtypes(self, chip: Chip, dense: str | None, expert: str | None, kv: str | None) -> Dtypes:
        return Dtypes(
            self._weights(chip, dense, self.model.dense),
            self._weights(chip, expert or dense, self.model.expert),
            kv or self.model.float_dtype,
        )

    def _weights(self, chip: Chip, asked: str | None, checkpoint: Weights) -> Weights:
        if asked:
            return Weights(asked)
        if (dtype := checkpoint.dtype) in chip.macs_per_cycle:
            return checkpoint
        used = _STAND_INS.get(dtype, self.model.float_dtype)
        self.notes[f"{chip.name} has no {dtype}, so those weights are taken as converted to {used}."] = None
        return Weights(used)

    def _replicas(self, variant: Variant, among: list[Layout]) -> Iterator[Replica]:
        chip, demand = variant.chip, self.demand(variant.batch)
        rates = chip_rates(chip, self.request.given(fields.RATES))
        price = partial(self.prices.of_call, self.options[chip])
        return (Replica(self._shard(each, variant.dtypes), chip, rates, demand, price) for each in among)

    def solve(self, variant: Variant) -> Point | Refused:
        chip, dtypes, first = variant.chip, variant.dtypes, variant.layouts[0]
        asked = placement(self.model, chip, dtypes, first)
        if fault := layout_fault(self.model, first) or _dtype_fault(chip, dtypes):
            return _refused(asked, "invalid", fault)
        replicas = list(self._replicas(variant, variant.layouts))
        if not (fitting := [each for each in replicas if each.fits]):
            return self._overflow(
                variant, max(replicas, key=lambda each: (each.max_batch, -each.needed_bytes))
            )
        try:
            point = choose(fitting)
        except NoTilingError as error:
            return _refused(asked, "no-tiling", str(error))
        return point if point.lateness <= 1 else _too_slow(point)

    def _overflow(self, variant: Variant, replica: Replica) -> Refused:
        demand, shard, batch = replica.demand, replica.shard, variant.batch or 1
        reason = (
            f"{shard.layout} overflows the HBM of {variant.chip.name}: each chip needs "
            f"{_gib(shard.weight_bytes)} for weights and {_gib(replica.cache_bytes(batch))} for the KV "
            f"cache of batch {batch}, and has {_gib(replica.usable_bytes)} ({demand.hbm_share:.0%} of it)"
        )
        if replica.max_batch:
            reason += f"; batch {replica.max_batch} would fit"
        smallest = next((r.shard.layout for r in self._replicas(variant, self._every_layout) if r.fits), None)
        remedy = (
            f"the smallest layout that fits is {smallest}, on {smallest.chips} chips"
            if smallest
            else "no layout fits"
        )
        return {
            **placement(self.model, variant.chip, variant.dtypes, shard.layout),
            "status": "does-not-fit",
            "reason": f"{reason}; {remedy}",
            "smallest_layout": {**smallest._asdict(), "chips": smallest.chips} if smallest else None,
        }

    @cached_property
    def _every_layout(self) -> list[Layout]:
        return layouts(self.model)


def placement(model: Architecture, chip: Chip, dtypes: Dtypes, layout: Layout) -> Placement:
    return {
        "chip": chip.name,
        "dtype": dtypes.dense.dtype,
        "expert_dtype": dtypes.expert.dtype if model.experts else None,
        "kv_dtype": dtypes.kv,
        "tp": layout.tp,
        "ep": layout.ep,
        "replica_chips": layout.chips,
    }


def _dtype_fault(chip: Chip, dtypes: Dtypes) -> str | None:
    used = (dtypes.dense.dtype, dtypes.expert.dtype, dtypes.kv)
    lacking = next((each for each in used if each not in chip.macs_per_cycle), None)
    return lacking and f"{chip.name} has no {lacking}; allowed: {', '.join(chip.macs_per_cycle)}"


def _too_slow(point: Point) -> Refused:
    replica, demand, shard = point.replica, point.replica.demand, point.replica.shard
    latencies = (
        ("max_ttft_ms", demand.max_ttft_ms, point.prefill.time_us / 1e3),
        ("max_tpot_ms", demand.max_tpot_ms, point.tpot_us() / 1e3),
    )
    broken = " and ".join(
        f"{ms:,.1f} ms against {name} {most:g}" for name, most, ms in latencies if ms > (most or ms)
    )
    reason = f"the latency limit cannot be kept: at batch {point.batch}, {shard.layout} takes {broken}"
    return _refused(placement(shard.model, replica.chip, shard.dtypes, shard.layout), "too-slow", reason)


def _refused(asked: Placement, status: RefusedStatus, reason: str) -> Refused:
    return {**asked, "status": status, "reason": reason, "smallest_layout": None}


def _gib(count: float) -> str:
    return f"{count / 2**30:,.2f} GiB"
