"""One copy of a model on its chips, in its steady state: its memory, its steps, and its figures."""

import math
from collections.abc import Callable, Iterable, Iterator
from copy import copy
from dataclasses import dataclass
from typing import Literal, NamedTuple

from tilewright.analytical.capacity.costs import FITTED, Cost, Line, Price
from tilewright.analytical.capacity.rates import Rates, expected_largest
from tilewright.analytical.capacity.shard import Shard
from tilewright.analytical.capacity.work import AttentionWork, Call, Collective, Step, VectorWork, Work

Pricer = Callable[[Call], Price]
Phase = Literal["both", "prefill", "decode"]
"""What a replica's chips do."""

NOT_RUN = Cost((), 0.0)
GROUP_WAIT = "waiting for the busiest group"
"""The name of the one line of a decode step that falls as the batch grows."""
_ONE_LAUNCH = Call | AttentionWork | Collective


@dataclass(frozen=True)
class Demand:
    prompt: int = 1024
    output: int = 256
    batch: int | None = None
    phase: Phase = "both"
    draft_tokens: int = 0
    accepted: float = 1.0
    prefill_batch: int = 1
    chunk_tokens: int = 8192
    hbm_share: float = 0.9
    utilisation: float = 0.7
    tokens_per_s: float | None = None
    max_ttft_ms: float | None = None
    max_tpot_ms: float | None = None


class Point(NamedTuple):
    """A replica at one batch size. A phase that the replica does not run has no lines and takes no time."""

    replica: "Replica"
    batch: int
    prompts: int
    """The prompts that the replica prefills at once."""
    prefill: Cost
    decode: Cost

    @property
    def rounds(self) -> float:
        """The prefills that fill the batch once. Requests keep coming, so none of them is part empty."""
        return self.batch / self.prompts

    @property
    def steps(self) -> float:
        """The decode steps of one request. Prefill gives it its first token."""
        demand = self.replica.demand
        return max(demand.phase == "decode", demand.output - 1) / demand.accepted

    @property
    def cycle_us(self) -> float:
        """The time in which `batch` requests are served."""
        return self.rounds * self.prefill.time_us + self.steps * self.decode.time_us

    @property
    def ttft_ms(self) -> float | None:
        return self.prefill.time_us / 1e3 if self.prefill.lines else None

    @property
    def tpot_ms(self) -> float | None:
        if not self.decode.lines:
            return None
        pauses_us = (self.rounds - 1) * self.prefill.time_us * self.replica.rates.constants["pause_share"]
        tokens = self.steps * self.replica.demand.accepted
        return (pauses_us + self.steps * self.decode.time_us) / tokens / 1e3 if tokens else 0.0

    @property
    def decoding(self) -> float:
        """The sequences that gain tokens. While requests come and go, some places of a batch stand empty."""
        return self.batch - self.replica.rates.constants["idle_share"] * (self.batch - 1)

    @property
    def tokens_per_s(self) -> float:
        """The output tokens of the requests that the replica serves."""
        requests = self.decoding if self.decode.lines else self.batch
        return requests * self.replica.demand.output / self.cycle_us * 1e6

    @property
    def tokens_per_s_per_chip(self) -> float:
        return self.tokens_per_s / self.replica.chips

    def chips_needed(self, speed: float = 1.0) -> int | None:
        """Return the chips that give the rate, if each replica ran `speed` times as fast as planned."""
        demand = self.replica.demand
        if demand.tokens_per_s is None:
            return None
        replicas = demand.tokens_per_s / (self.tokens_per_s * speed * demand.utilisation)
        return self.replica.chips * math.ceil(replicas)

    @property
    def limited(self) -> dict[str, tuple[float, float]]:
        """By the name of each limit that applies, the latency in milliseconds and that limit."""
        demand = self.replica.demand
        pairs = {
            "max_ttft_ms": (self.ttft_ms, demand.max_ttft_ms),
            "max_tpot_ms": (self.tpot_ms, demand.max_tpot_ms),
        }
        return {name: (ms, limit) for name, (ms, limit) in pairs.items() if ms is not None and limit}

    @property
    def lateness(self) -> float:
        """The larger of the latencies over their limits: above 1, one is broken."""
        return max([ms / limit for ms, limit in self.limited.values()], default=0.0)

    @property
    def standing(self) -> tuple[float, float]:
        """Less is better: the fewest chips for the rate or, with no rate, in one replica."""
        return self.chips_needed() or self.replica.chips, -self.tokens_per_s_per_chip


class StepWork(NamedTuple):
    """What one chip runs for a prefill or for a decode step."""

    step: Step
    passes: int
    layers: list[Work]
    head: list[Work]
    draft_head: list[Work]
    """The output head, for the one token a sequence that each pass of the draft model gives."""


class Replica:
    """One copy of a model on its chips."""

    def __init__(self, shard: Shard, rates: Rates, demand: Demand, price: Pricer) -> None:
        self.shard, self.rates, self.demand, self.price = shard, rates, demand, price
        self.chip, self.chips, self.groups = rates.chip, shard.layout.chips, shard.layout.groups
        self.usable_bytes = self.chip.hbm_gib * 2**30 * demand.hbm_share
        # A draft model is taken as one more layer, which is what MTP and EAGLE are.
        draft = bool(demand.draft_tokens) / shard.model.layers
        self.weight_bytes = shard.weight_bytes + draft * shard.layer_bytes
        length = demand.prompt + (0 if demand.phase == "prefill" else demand.output + demand.draft_tokens)
        self.sequence_bytes = shard.cache_bytes(length) * (1 + draft)
        room = max(0.0, self.usable_bytes - self.weight_bytes)
        self.max_batch = int(room / self.sequence_bytes) * self.groups
        self._prefills: dict[int, Cost] = {}
        self._decodes: dict[int, Cost] = {}

    def under(self, demand: Demand) -> "Replica":
        """Return the same replica for another batch, rate or limits. It shares the steps that were timed."""
        other = copy(self)
        other.demand = demand
        return other

    @property
    def fits(self) -> bool:
        return self.max_batch >= (self.demand.batch or 1)

    @property
    def needed_bytes(self) -> float:
        return self.weight_bytes + self.cache_bytes(self.demand.batch or 1)

    def cache_bytes(self, batch: int) -> float:
        return self._per_group(batch) * self.sequence_bytes

    def _per_group(self, sequences: int) -> int:
        return -(-sequences // self.groups)

    def prompts(self, batch: int) -> int:
        """Return the prompts that are prefilled at once."""
        return (
            batch if self.demand.phase == "prefill" else min(batch, self.demand.prefill_batch * self.groups)
        )

    def prefill_work(self, prompts: int) -> StepWork:
        length = self.demand.prompt
        step = Step("prefill", self._per_group(prompts), length, 0, length)
        passes = -(-step.sequences * length // self.demand.chunk_tokens)
        layers = self.shard.layers(step, prompts, passes, self.rates.balanced)
        return StepWork(step, passes, layers, self.shard.head(step.sequences), [])

    def decode_work(self, batch: int) -> StepWork:
        demand, shard = self.demand, self.shard
        last = demand.prompt + max(1, demand.output - 1)
        step = Step("decode", self._per_group(batch), 1 + demand.draft_tokens, demand.prompt, last)
        layers = shard.layers(step, batch, 1, self.rates.balanced)
        draft_head = shard.head(step.sequences) if demand.draft_tokens else []
        return StepWork(step, 1, layers, shard.head(step.sequences * step.tokens), draft_head)

    def at(self, batch: int) -> Point:
        phase, prompts = self.demand.phase, self.prompts(batch)
        if phase != "decode" and prompts not in self._prefills:
            self._prefills[prompts] = self.cost(self.prefill_work(prompts))
        if phase != "prefill" and batch not in self._decodes:
            self._decodes[batch] = self.cost(self.decode_work(batch))
        return Point(
            self, batch, prompts, self._prefills.get(prompts, NOT_RUN), self._decodes.get(batch, NOT_RUN)
        )

    def _lines(self, work: Iterable[Work]) -> list[Line]:
        lines = []
        for name, calls, what in work:
            operator, price = (
                (what.op, self.price(what)) if isinstance(what, Call) else self.rates.price(what)
            )
            lines.append(Line(name, operator, calls, price))
        return lines

    def cost(self, work: StepWork) -> Cost:
        """Return the chip's kernels, then the draft model's, then what the engine adds to them."""
        fitted, step = self.rates.constants, work.step
        launches = sum([calls * _launches(what) for _, calls, what in work.layers])
        gaps = _host("gaps between kernels", fitted["gap_us"], launches)
        layers = Cost.of([*self._lines(work.layers), gaps])
        scheduling_us = fitted["step_us"] + fitted["sequence_us"] * step.sequences
        lines = [*layers.lines, *self._lines(work.head), _host("scheduling", scheduling_us, work.passes)]
        if self.demand.draft_tokens:
            lines.append(self._draft(work, layers))
        if not self.rates.balanced:
            lines += self._waits(step, layers, launches)
        cost = Cost.of(lines)
        if (slowdown := fitted[f"{step.name}_slowdown"]) == 1:
            return cost
        own = Price(cost.time_us * (slowdown - 1), FITTED)
        return Cost.of([*lines, Line("difference in your own runs", "engine", 1, own)])

    def _draft(self, work: StepWork, layers: Cost) -> Line:
        """Return the draft model's line.

        The draft model reads each prompt once, and in a decode step runs once for each of its tokens.
        """
        layer_us = layers.time_us / self.shard.model.layers
        if work.step.name == "prefill":
            return Line("draft model", "draft", 1, Price(layer_us, FITTED))
        head_us = Cost.of(self._lines(work.draft_head)).time_us
        price = Price((layer_us + head_us) * self.rates.constants["draft_share"], FITTED)
        return Line("draft model", "draft", self.demand.draft_tokens, price)

    def _waits(self, step: Step, layers: Cost, launches: float) -> Iterator[Line]:
        """Return what a server waits for, and an offline loop does not."""
        fitted = self.rates.constants
        if step.name == "prefill":
            # A decode step is replayed as a graph, but a prefill's kernels are launched one by one.
            # The host runs ahead of the chip only in stretches, so a long prefill waits a little too.
            host_us = launches * fitted["eager_launch_us"]
            yield _host("waiting for launches", math.hypot(host_us, layers.time_us) - layers.time_us)
        elif self.groups > 1:
            # Groups meet at the experts in every layer, and their sequences differ in number and length.
            attention_us = sum([each.total_us for each in layers.lines if each.operator == "attention"])
            lead = expected_largest(self.groups) * fitted["attention_skew"] / math.sqrt(step.sequences)
            wait_us = attention_us * lead
            yield Line(GROUP_WAIT, "imbalance", 1, Price(wait_us, FITTED, limit="routing"))


def _host(name: str, time_us: float, calls: float = 1) -> Line:
    return Line(name, "engine", calls, Price(time_us, FITTED, limit="host"))


def _launches(what: object) -> int:
    if isinstance(what, VectorWork):
        return what.kernels
    return isinstance(what, _ONE_LAUNCH)
