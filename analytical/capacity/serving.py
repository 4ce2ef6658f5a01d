"""A replica in its steady state: every sequence is prefilled and then decoded on the same chips."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache, partial
from typing import Literal, NamedTuple

from tilewright.analytical.capacity.blocks import Step
from tilewright.analytical.capacity.costs import BOUNDED, Cost, Line, Price
from tilewright.analytical.capacity.rates import Bound, Rates, peak_tflops, sustained_tb_per_s
from tilewright.analytical.capacity.shard import Call, Shard, Work
from tilewright.analytical.chips import Chip
from tilewright.analytical.dtypes import DTYPES

BATCH_SIZES = (1, 2, 4, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256)
"""Per attention group: those that a plan chooses among, and that a config is tuned for."""

Pricer = Callable[[Call], Price]
End = Literal["time_us", "low_us", "high_us"]


@dataclass(frozen=True)
class Demand:
    prompt: int = 1024
    output: int = 256
    batch: int | None = None
    prefill_batch: int = 1
    chunk_tokens: int = 8192
    hbm_share: float = 0.9
    utilisation: float = 0.7
    tokens_per_s: float | None = None
    max_ttft_ms: float | None = None
    max_tpot_ms: float | None = None


class Point(NamedTuple):
    """A replica at one batch size."""

    replica: "Replica"
    batch: int
    prompts: int
    """Those that the replica prefills at once."""
    prefill: Cost
    decode: Cost

    @property
    def rounds(self) -> float:
        """The prefills that fill the batch once. Requests keep coming, so none of them is part empty."""
        return self.batch / self.prompts

    def cycle_us(self, end: End = "time_us") -> float:
        """The time in which `batch` requests are served. Prefill gives each its first token."""
        steps = self.replica.demand.output - 1
        return float(self.rounds * getattr(self.prefill, end) + steps * getattr(self.decode, end))

    def tpot_us(self, end: End = "time_us") -> float:
        steps = self.replica.demand.output - 1
        return (self.cycle_us(end) - float(getattr(self.prefill, end))) / steps if steps else 0.0

    def tokens_per_s_per_chip(self, end: End = "time_us") -> float:
        return self.batch * self.replica.demand.output / self.cycle_us(end) * 1e6 / self.replica.chips

    def chips_needed(self, end: End = "time_us") -> int | None:
        demand, chips = self.replica.demand, self.replica.chips
        if demand.tokens_per_s is None:
            return None
        return chips * math.ceil(
            demand.tokens_per_s / (self.tokens_per_s_per_chip(end) * chips * demand.utilisation)
        )

    @property
    def lateness(self) -> float:
        """The larger of the latencies over their limits: above 1, one is broken."""
        demand = self.replica.demand
        limits = ((self.prefill.time_us, demand.max_ttft_ms), (self.tpot_us(), demand.max_tpot_ms))
        return max(time_us / 1e3 / limit if limit else 0.0 for time_us, limit in limits)

    @property
    def standing(self) -> tuple[float, float]:
        """Less is better: the fewest chips for the rate or, with no rate, in one replica."""
        return self.chips_needed() or self.replica.chips, -self.tokens_per_s_per_chip()


class Replica:
    """One copy of a model on its chips."""

    def __init__(self, shard: Shard, chip: Chip, rates: Rates, demand: Demand, price: Pricer) -> None:
        self.shard, self.chip, self.rates, self.demand, self._price = shard, chip, rates, demand, price
        self.chips, self.groups = shard.layout.chips, shard.layout.groups
        self.usable_bytes = chip.hbm_gib * 2**30 * demand.hbm_share
        self.sequence_bytes = shard.cache_bytes(demand.prompt + demand.output)
        room = max(0.0, self.usable_bytes - shard.weight_bytes)
        self.max_batch = int(room / self.sequence_bytes) * self.groups
        self._prefills: dict[int, Cost] = {}

    @property
    def fits(self) -> bool:
        return self.max_batch >= (self.demand.batch or 1)

    @property
    def needed_bytes(self) -> float:
        return self.shard.weight_bytes + self.cache_bytes(self.demand.batch or 1)

    def cache_bytes(self, batch: int) -> float:
        return self._per_group(batch) * self.sequence_bytes

    def _per_group(self, sequences: int) -> int:
        return -(-sequences // self.groups)

    def _prompts(self, batch: int) -> int:
        return min(batch, self.demand.prefill_batch * self.groups)

    def prefill_work(self, batch: int) -> Iterable[Work]:
        prompts, length = self._prompts(batch), self.demand.prompt
        step = Step("prefill", self._per_group(prompts), length, 0, length)
        return self.shard.work(step, prompts, self.demand.chunk_tokens, self.rates)

    def decode_work(self, batch: int) -> Iterable[Work]:
        first, steps = self.demand.prompt, max(1, self.demand.output - 1)
        step = Step("decode", self._per_group(batch), 1, first, first + steps)
        return self.shard.work(step, batch, self.demand.chunk_tokens, self.rates)

    def _cost(self, work: Iterable[Work]) -> Cost:
        return Cost.of(
            [
                Line(name, what.operator, calls, Price(what.time_us, BOUNDED, limit=what.limit))
                if isinstance(what, Bound)
                else Line(name, what.op, calls, self._price(what))
                for name, calls, what in work
            ]
        )

    def at(self, batch: int) -> Point:
        prompts = self._prompts(batch)
        if prompts not in self._prefills:
            self._prefills[prompts] = self._cost(self.prefill_work(batch))
        return Point(self, batch, prompts, self._prefills[prompts], self._cost(self.decode_work(batch)))

    @cached_property
    def ideal(self) -> Point:
        """`best`, if matmuls ran at the chip's peaks. It is cheap, and rules out most choices."""
        price = partial(_price_at_peak, self.chip, self.rates.launch_us)
        return Replica(self.shard, self.chip, self.rates, self.demand, price)._largest_in_time(self.max_batch)

    def best(self) -> Point:
        """At the given batch, else the largest that fits and keeps the limits, else the least."""
        limited = self.demand.max_tpot_ms or self.demand.max_ttft_ms
        return self._largest_in_time(self.ideal.batch if limited else self.max_batch)

    def _largest_in_time(self, most: int) -> Point:
        if self.demand.batch:
            return self.at(self.demand.batch)
        batches = [each * self.groups for each in BATCH_SIZES if each * self.groups <= most]
        at = cache(self.at)
        # The answer is mostly one of the two largest.
        for batch in reversed(batches[-2:]):
            if at(batch).lateness <= 1:
                return at(batch)
        in_time = bisect_left(batches[:-2], True, key=lambda batch: at(batch).lateness > 1)
        return at(batches[max(0, in_time - 1)])


@lru_cache(maxsize=1 << 14)
def _price_at_peak(chip: Chip, launch_us: float, call: Call) -> Price:
    if call.op != "matmul":
        return Price(launch_us, BOUNDED)
    (m, n, k), fields = call.sizes, dict(call.fields)
    batch, groups = int(fields.get("batch") or 1), int(fields.get("groups") or 1)
    cube_us = 2 * batch * m * n * k / peak_tflops(chip, call.dtype)
    hbm_us = batch * (m + groups * n) * k * DTYPES[call.dtype].element_bytes / sustained_tb_per_s(chip)
    return Price(launch_us + max(cube_us, hbm_us) / 1e6, BOUNDED)


def choose(replicas: list[Replica]) -> Point:
    """The best standing within the limits or, failing that, a point that comes near. All `replicas` fit."""
    if len(replicas) == 1:
        return replicas[0].best()
    hopeful = sorted((each for each in replicas if each.ideal.lateness <= 1), key=lambda r: r.ideal.standing)
    best: Point | None = None
    late = []
    for replica in hopeful or [min(replicas, key=lambda each: each.ideal.lateness)]:
        if best and best.standing <= replica.ideal.standing:
            break
        if (point := replica.best()).lateness > 1:
            late.append(point)
        elif best is None or point.standing < best.standing:
            best = point
    return best or min(late, key=lambda each: each.lateness)
