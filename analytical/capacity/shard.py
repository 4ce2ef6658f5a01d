"""One chip's share of a model: the bytes that it holds, and the kernels that it runs."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cached_property, lru_cache
from typing import NamedTuple

from tilewright.analytical.capacity.architecture import Architecture
from tilewright.analytical.capacity.blocks import Experts, Matrix
from tilewright.analytical.capacity.layouts import Layout
from tilewright.analytical.capacity.weights import Dtypes, Weights
from tilewright.analytical.capacity.work import (
    ACTIVATION_BYTES,
    BusiestChip,
    Call,
    Collective,
    Fields,
    Step,
    UnevenGroups,
    VectorWork,
    Widening,
    Work,
)
from tilewright.analytical.dtypes import DTYPES, MX_BLOCK
from tilewright.analytical.fields import Value

_MX_K = 2 * MX_BLOCK
"""The Cube takes MX scales in pairs."""


class _Linear(NamedTuple):
    """A padded matrix, with the type of its weights."""

    matrix: Matrix
    weights: Weights

    @property
    def size_bytes(self) -> float:
        return self.matrix.parameters * self.weights.element_bytes


class _DensePart(NamedTuple):
    """The matrices that every token passes through in one phase."""

    linears: list[tuple[_Linear, int]]
    """Each with the layers that have it."""
    quantised: int
    mean_inputs: float
    """The launches that quantise a matmul's input, and their mean width."""
    widened: float
    """The weights that are stored narrower than they are multiplied."""


def _dense_part(linears: Mapping[_Linear, int], phase: str) -> _DensePart:
    used = [(each, layers) for each, layers in linears.items() if each.matrix.only in (None, phase)]
    # An activation function quantises what it gives to the second matmul of its block.
    inputs = [
        (matrix.k * matrix.copies, layers)
        for (matrix, weights), layers in used
        if DTYPES[weights.dtype].bits < 16 and (matrix.activation or not matrix.block)
    ]
    launches = sum(layers for _, layers in inputs)
    widened = sum(layers * each.matrix.parameters for each, layers in used if each.weights.stored)
    return _DensePart(used, launches, sum(k * layers for k, layers in inputs) / (launches or 1), widened)


class Shard:
    def __init__(self, model: Architecture, layout: Layout, dtypes: Dtypes) -> None:
        self.model, self.layout, self.dtypes = model, layout, dtypes
        self.padding: list[str] = []
        """A sentence for each dimension that had to grow."""
        self._kv_bytes = DTYPES[dtypes.kv].element_bytes
        self._head = self._linear(model.head(layout.tp))
        self._linears = Counter[_Linear]()
        for matrix, layers in model.layer_matrices(layout.tp):
            self._linears[self._linear(matrix)] += layers
        self._dense = {name: _dense_part(self._linears, name) for name in ("prefill", "decode")}
        self._experts = [
            (block, layers, [*map(self._linear, block.expert_matrices(model.hidden, layout.expert_tp))])
            for block, layers in model.feed_forward.items()
            if isinstance(block, Experts)
        ]
        self._own_experts = -(-model.experts // layout.ep)
        self.redundant_experts = self._own_experts * layout.ep - model.experts
        """The places for experts that are left over in each layer, and hold further copies."""
        self.padding = list(dict.fromkeys(self.padding))
        self._steps: dict[tuple[Step, int, int, bool], list[Work]] = {}

    def _linear(self, matrix: Matrix) -> _Linear:
        quantised = {"dense": self.dtypes.dense, "expert": self.dtypes.expert}
        weights = quantised.get(matrix.role) or Weights(self.model.float_dtype)
        unit = _MX_K if DTYPES[weights.dtype].mx else 1
        # What an activation gives is the K of the next matmul.
        unit_n = 1 if not matrix.activation else unit if matrix.activation == "plain" else 2 * unit
        n, k = math.ceil(matrix.n / unit_n) * unit_n, math.ceil(matrix.k / unit) * unit
        for axis, exact, padded in (("N", matrix.n, n), ("K", matrix.k, k)):
            if padded != exact:
                why = f"MX scales need K in multiples of {unit}" if unit > 1 else "it does not split evenly"
                self.padding.append(
                    f"{matrix.name}: {axis} is padded from {exact:.7g} to {padded}, as {why}."
                )
        return _Linear(matrix._replace(n=n, k=k), weights)

    @cached_property
    def layer_bytes(self) -> float:
        """The weights of all layers."""
        dense = sum(layers * each.size_bytes for each, layers in self._linears.items())
        expert = sum(layers * each.size_bytes for _, layers, held in self._experts for each in held)
        return dense + expert * self._own_experts + self.model.vectors * ACTIVATION_BYTES

    @property
    def weight_bytes(self) -> float:
        tables = self.model.embeddings / self.layout.tp * ACTIVATION_BYTES
        return self.layer_bytes + self._head.size_bytes + tables

    def cache_bytes(self, length: int) -> float:
        """Return the KV cache of one sequence of this chip's attention group."""
        blocks = self.model.attention.items()
        return sum(n * block.cache_bytes(self.layout.tp, length, self._kv_bytes) for block, n in blocks)

    def head(self, rows: int) -> list[Work]:
        """Return the work that turns the last layer's output for `rows` tokens into the next tokens."""
        logit_bytes, tp = rows * self.model.vocabulary * ACTIVATION_BYTES, self.layout.tp
        return [
            *_kernels(self._head, self.model.float_dtype, rows, 0, 1),
            *[Work("gather logits", 1, Collective("all-gather", logit_bytes, tp))] * (tp > 1),
            Work("sampling", 1, VectorWork(2 * logit_bytes, 2)),
        ]

    def layers(
        self, step: Step, replica_sequences: int, passes: int = 1, balanced: bool = False
    ) -> list[Work]:
        """Return the work of all layers, with the step's tokens cut into `passes` equal parts.

        `replica_sequences` counts those of all attention groups, whose tokens meet at the experts. With
        `balanced`, every expert gets the same number of tokens, whatever the router says.
        """
        # A comparison asks for the same step on each of its chips.
        if (key := (step, replica_sequences, passes, balanced)) not in self._steps:
            self._steps[key] = self._layers(*key)
        return self._steps[key]

    def _layers(self, step: Step, replica_sequences: int, passes: int, balanced: bool) -> list[Work]:
        model, tp = self.model, self.layout.tp
        rows = -(-step.sequences * step.tokens // passes)
        all_rows = -(-replica_sequences * step.tokens // passes)
        found: list[Work] = []
        linears, quantised, mean_inputs, widened = self._dense[step.name]
        for linear, layers in linears:
            found += _kernels(linear, model.float_dtype, rows, 0, layers * passes)
        if quantised:
            found.append(Work("quantise inputs", quantised * passes, VectorWork(3 * rows * mean_inputs)))
        if widened:
            found.append(Work("widen weights", passes, Widening(widened)))
        for block, layers, _ in self._experts:
            found.append(Work("top-k", layers * passes, VectorWork(8 * rows * block.count, 2)))
        found += self.routed(all_rows, passes, balanced)
        for attention, layers in model.attention.items():
            for name, what in attention.kernels(tp, step, self._kv_bytes):
                found.append(Work(name, layers * passes, what if passes == 1 else what.part(passes)))

        blocks, stream_bytes = 2 * model.layers * passes, rows * model.hidden * ACTIVATION_BYTES
        # Each block's output and the residual are read; their sum and its norm are written.
        norms = VectorWork((2 + 2 * model.streams) * stream_bytes, 1 if model.streams == 1 else 2)
        found.append(Work("norm and residual", blocks, norms))
        if tp > 1:
            found.append(Work("all-reduce", blocks, Collective("all-reduce", stream_bytes, tp)))
        return found

    def routed(self, tokens: int, passes: int, balanced: bool) -> Iterator[Work]:
        """Return the work of the routed experts in all layers, for the replica's `tokens` in a pass."""
        for block, layers, linears in self._experts:
            yield from self._routed(block, linears, tokens, layers * passes, balanced)

    def _routed(
        self, block: Experts, linears: list[_Linear], tokens: int, calls: int, balanced: bool
    ) -> Iterator[Work]:
        """Yield the work of one kind of routed block.

        Tokens choose experts at random, so a small batch leaves many of a chip's experts unread.
        """
        own, ep = self._own_experts, self.layout.ep
        mean_rows = tokens * block.top_k / ep
        missed = (1 - block.top_k / (own * ep)) ** tokens
        rows = math.ceil(mean_rows)
        reached = min(own, rows) if balanced else max(1, round(own * (1 - missed)))
        for linear in linears:
            yield from _kernels(linear, self.model.float_dtype, rows, reached, calls)
        dtype, width, travels = linears[0].weights.dtype, linears[0].matrix.k, self.layout.groups > 1
        # Tokens go out in the type that the experts take, and come back in 16 bits.
        out_bytes, back_bytes = width * DTYPES[dtype].element_bytes, width * ACTIVATION_BYTES
        macs = sum(each.matrix.parameters for each in linears)
        if linears[0].weights.stored:
            yield Work("widen experts' weights", calls, Widening(reached * macs))
        if not balanced:
            size_bytes = sum(each.size_bytes for each in linears)
            load = (
                mean_rows,
                own,
                own * ep / block.count,
                reached,
                ep,
                dtype,
                macs,
                size_bytes,
                travels * (out_bytes + back_bytes),
            )
            yield Work("uneven groups", calls, UnevenGroups(*load))
            if ep > 1:
                yield Work("waiting for the busiest chip", calls, BusiestChip(*load))
        # A chip that is not sent its tokens picks them out of everyone's.
        yield Work(
            "sort and unsort tokens", 2 * calls, VectorWork(rows * back_bytes * (2 if travels else 1 + ep))
        )
        if travels:
            yield Work("dispatch", calls, Collective("all-to-all", rows * out_bytes, self.layout.chips))
            yield Work("combine", calls, Collective("all-to-all", rows * back_bytes, self.layout.chips))


@lru_cache(maxsize=1 << 14)
def _kernels(linear: _Linear, float_dtype: str, rows: int, groups: int, calls: int) -> tuple[Work, ...]:
    """Return a matmul, and the activation function after it."""
    matrix, weights = linear
    name, cols, depth, dtype = matrix.name, int(matrix.n), int(matrix.k), weights.dtype
    swiglu = matrix.activation in ("swiglu", "clamped swiglu")
    # DequantSwigluQuant takes int8's accumulators as they are, and adds the bias itself.
    raw = swiglu and dtype == "int8"
    fields = {
        "b_dtype": weights.stored,
        "groups": groups,
        "batch": matrix.copies if matrix.copies > 1 else None,
        "bias": matrix.bias and not raw,
        "out_dtype": raw and "int32",
    }
    # The engines convert int8 weights to the Cube's own layout when they load them.
    wishes = _given({"b_layout": dtype == "int8" and "nz"})
    found = [Work(name, calls, Call("matmul", dtype, (rows, cols, depth), _given(fields), wishes))]
    if swiglu:
        clamped = int(matrix.activation == "clamped swiglu")
        # Groups select each expert's scales. Where there are none, A2 still needs one group to clamp.
        wishes = _given({"groups": (raw and groups) or clamped, "swiglu_mode": clamped})
        x_dtype = "int32" if raw else float_dtype
        call = Call("swiglu", x_dtype, (rows, cols), _given({"bias": matrix.bias and raw}), wishes)
        found.append(Work(f"{matrix.block} SwiGLU", calls, call))
    elif matrix.activation:
        moved = rows * cols * (2 if matrix.activation == "plain" else 1.5) * ACTIVATION_BYTES
        found.append(Work(f"{matrix.block} activation", calls, VectorWork(moved)))
    return tuple(found)


def _given(fields: Mapping[str, Value]) -> Fields:
    return tuple((name, value) for name, value in fields.items() if value)
