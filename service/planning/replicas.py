"""A config and a request, turned into the replicas that could serve it."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import chain, product
from typing import Any, NamedTuple

from tilewright.analytical.capacity.architecture import Architecture
from tilewright.analytical.capacity.constants import SERVING, serving_calibration
from tilewright.analytical.capacity.layouts import Layout, layout_fault, layouts
from tilewright.analytical.capacity.rates import Rates, chip_notes
from tilewright.analytical.capacity.serving import Demand, Replica
from tilewright.analytical.capacity.shard import Shard
from tilewright.analytical.capacity.weights import Dtypes, Weights, converted, named_weights
from tilewright.analytical.catalogue import Catalogue
from tilewright.analytical.chips import Calibration, Chip
from tilewright.analytical.errors import InputError
from tilewright.service.planning import fields
from tilewright.service.planning.pricing import LibraryOptions, Prices
from tilewright.service.planning.request import PlanRequest, check_variants

_LIMITS = {"prefill": "max_tpot_ms", "decode": "max_ttft_ms"}
"""The limit that means nothing to chips that do only one phase."""
_ENGINE_NOTES = {
    "mindie": "No run of MindIE was fitted: it is taken to lie between vLLM and SGLang, with a wider range.",
    "recipes": "The vendor's offline loop forces the experts into balance; a server is slower.",
}


class Pool(NamedTuple):
    """Chips that share a job: all of a plan's, or those for one phase. A size that is None is chosen."""

    demand: Demand
    tp: int | None
    ep: int | None


class Variant(NamedTuple):
    """One row of a comparison, or the one plan."""

    chip: Chip
    dtypes: Dtypes
    pools: tuple[Pool, ...]
    """One, or the prefill pool and then the decode pool."""


class Planner:
    """One model under one request. `chips` is searched for the profiles that `calibrate` stored."""

    def __init__(self, model: Architecture, request: PlanRequest, prices: Prices, chips: Catalogue) -> None:
        request.refuse(fields.TABLE_ONLY, "only for a table or a profile, not a model's config")
        if not model.experts:
            request.refuse([fields.EXPERT_DTYPE], f"this {model.name} has no experts")
        self.model, self.request, self.prices = model, request, prices
        self.engine: str = request.values.get("engine", "vllm")
        self.phase: str = request.values.get("phase", "both")
        if self.phase != "split":
            request.refuse(fields.PREFILL_LAYOUT, "only with phase split")
        self.notes = dict.fromkeys((*model.notes, *chain(*map(chip_notes, request.chips))))
        self.demand = self._demand()
        self.options = {chip: self._options(chip) for chip in request.chips}
        self.calibrations = {chip: self._calibration(chip, chips) for chip in request.chips}
        stated = request.given(fields.RATES)
        self._rates = {
            chip: Rates(chip, self.engine, fit.constants, stated) for chip, fit in self.calibrations.items()
        }
        self.layouts = cache(partial(layouts, model))
        self._shard = cache(partial(Shard, model))
        self._replicas: dict[object, Replica] = {}

    def _note(self, sentence: str) -> None:
        self.notes[sentence] = None

    def _demand(self) -> Demand:
        given = self.request.given((*fields.DEMAND, fields.UTILISATION))
        if (idle_limit := _LIMITS.get(self.phase)) in given:
            raise InputError(
                f"{idle_limit}: chips that only {self.phase} have no such latency; use phase split"
            )
        if requests_per_s := given.pop("requests_per_s", None):
            if "tokens_per_s" in given:
                raise InputError("give tokens_per_s or requests_per_s, not both")
            given["tokens_per_s"] = requests_per_s * given.get("output", Demand.output)
        demand = Demand(**given)
        if demand.accepted > demand.draft_tokens + 1:
            raise InputError(
                f"accepted must be at most draft_tokens + 1, which is {demand.draft_tokens + 1}, "
                f"not {demand.accepted:g}"
            )
        if demand.draft_tokens and "accepted" not in given and self.phase != "prefill":
            raise InputError(
                "draft_tokens needs accepted, the mean tokens that a sequence gains in a step: from 1 to "
                f"{demand.draft_tokens + 1}. Your engine logs it as the acceptance length"
            )
        if (length := demand.prompt + demand.output) > (most := self.model.max_positions or length):
            self._note(f"Sequences of {length:,} tokens exceed the config's {most:,} positions.")
        return demand

    def _options(self, chip: Chip) -> LibraryOptions:
        values = {**self.request.given(fields.KERNEL), "chip": chip.name}
        options = LibraryOptions(Catalogue([chip]), values, self.request.pins, self.request.allow)
        options.check()
        return options

    def _calibration(self, chip: Chip, chips: Catalogue) -> Calibration:
        """Return the chip's own fit, else that of the profile named after it, else the shipped one."""
        profiles = (chip, *(each for each in chips if each.name == f"{chip.name}-calibrated"))
        if profile := next((each for each in profiles if SERVING in each.calibrations), None):
            self._note(f"The serving model is fitted to your own runs, as stored in {profile.name}.")
        if self.engine in _ENGINE_NOTES and not (profile and self.engine == "mindie"):
            self._note(_ENGINE_NOTES[self.engine])
        return serving_calibration(profile or chip)

    def variants(self) -> list[Variant]:
        each = self.request.each
        pins: list[tuple[Any, ...]] = list(product(each("tp"), each("ep")))
        if self.request.values.get("compare"):
            pins = list(dict.fromkeys(layout for pin in pins for layout in self.layouts(*pin)))
        kinds = list(product(self.request.chips, each("dtype"), each("expert_dtype"), each("kv_dtype")))
        check_variants(len(kinds) * len(each("batch")) * len(pins))
        pools = [self._pools(batch, *pin) for batch, pin in product(each("batch"), pins)]
        typed = [(chip, self._dtypes(chip, *names)) for chip, *names in kinds]
        return [Variant(chip, dtypes, found) for (chip, dtypes), found in product(typed, pools)]

    def _pools(self, batch: int | None, tp: int | None, ep: int | None) -> tuple[Pool, ...]:
        values: Any = self.request.values
        if self.phase != "split":
            return (Pool(replace(self.demand, batch=batch, phase=values.get("phase", "both")), tp, ep),)
        prefill = Pool(
            replace(self.demand, phase="prefill"), values.get("prefill_tp", tp), values.get("prefill_ep", ep)
        )
        return prefill, Pool(replace(self.demand, batch=batch, phase="decode"), tp, ep)

    def _dtypes(self, chip: Chip, dense: str | None, expert: str | None, kv: str | None) -> Dtypes:
        model = self.model
        if kv is None and model.kv_dtype:
            kv = model.kv_dtype if model.kv_dtype in chip.macs_per_cycle else "int8"
        dense_weights = self._weights(chip, dense, model.dense, "mxfp8" in chip.macs_per_cycle)
        # Experts take the kind of 8-bit activations that the rest of the model has.
        mx = "mxfp8" in chip.macs_per_cycle and dense_weights.dtype != "int8"
        return Dtypes(
            dense_weights, self._weights(chip, expert or dense, model.expert, mx), kv or model.float_dtype
        )

    def _weights(self, chip: Chip, asked: str | None, checkpoint: Weights, mx: bool) -> Weights:
        if asked:
            return named_weights(asked, self.model.float_dtype, mx)
        if (used := converted(checkpoint, chip, self.model.float_dtype)) != checkpoint:
            self._note(
                f"{chip.name} has no {checkpoint.dtype}, so those weights are converted to {used.name}."
            )
        return used

    def fault(self, variant: Variant) -> str | None:
        """Return why the variant cannot be planned, whatever the load."""
        chip, dtypes = variant.chip, variant.dtypes
        for pool in variant.pools:
            if fault := layout_fault(self.model, self.layouts(pool.tp, pool.ep)[0]):
                return fault
        used = (dtypes.dense.dtype, dtypes.expert.dtype, dtypes.kv)
        lacking = next((each for each in used if each not in chip.macs_per_cycle), None)
        return lacking and f"{chip.name} has no {lacking}; allowed: {', '.join(chip.macs_per_cycle)}"

    def replicas(self, variant: Variant, pool: Pool) -> Iterator[Replica]:
        """Return the replicas that the pool may be made of, fewest chips first."""
        return (self._replica(variant, each, pool.demand) for each in self.layouts(pool.tp, pool.ep))

    def _replica(self, variant: Variant, layout: Layout, demand: Demand) -> Replica:
        chip, key = variant.chip, (variant.chip, variant.dtypes, layout, demand.phase)
        if key not in self._replicas:
            price = partial(self.prices.of_call, self.options[chip])
            self._replicas[key] = Replica(
                self._shard(layout, variant.dtypes), self._rates[chip], demand, price
            )
        return self._replicas[key].under(demand)
