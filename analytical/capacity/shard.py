"""One chip's share of a model: the bytes that it holds, and the kernels that it runs."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from tilewright.analytical.capacity.architecture import Architecture, Weights
from tilewright.analytical.capacity.blocks import ACTIVATION_BYTES, Experts, Matrix, Step
from tilewright.analytical.capacity.layouts import Layout
from tilewright.analytical.capacity.rates import Bound, Rates
from tilewright.analytical.dtypes import DTYPES, MX_BLOCK
from tilewright.analytical.fields import Value

_MX_K = 2 * MX_BLOCK
"""The Cube takes MX scales in pairs."""

Fields = tuple[tuple[str, Value], ...]


class Dtypes(NamedTuple):
    dense: Weights
    expert: Weights
    kv: str


class Call(NamedTuple):
    """A problem of one of our operators, as its fields."""

    op: str
    dtype: str
    sizes: tuple[int, ...]
    fields: Fields = ()
    wishes: Fields = ()
    """Fields to drop on a chip whose operator refuses them."""


class Work(NamedTuple):
    name: str
    calls: float
    what: Call | Bound


class Shard:
    def __init__(self, model: Architecture, layout: Layout, dtypes: Dtypes) -> None:
        self.model, self.layout, self.dtypes = model, layout, dtypes
        self.padding: list[str] = []
        """A sentence for each dimension that had to grow."""
        self._kv_bytes = DTYPES[dtypes.kv].element_bytes
        self._head = self._padded(model.head(layout.tp))
        self._matrices = Counter[Matrix]()
        for matrix, layers in model.layer_matrices(layout.tp):
            self._matrices[self._padded(matrix)] += layers
        self._experts = {
            block: (
                layers,
                [self._padded(each) for each in block.expert_matrices(model.hidden, layout.expert_tp)],
            )
            for block, layers in model.feed_forward.items()
            if isinstance(block, Experts)
        }
        self._own_experts = -(-model.experts // layout.ep)
        if model.experts % layout.ep:
            self.padding.append(f"{model.experts} experts are padded to {self._own_experts} on each chip.")
        self.padding = list(dict.fromkeys(self.padding))

    def _weights(self, matrix: Matrix) -> Weights:
        quantised = {"dense": self.dtypes.dense, "expert": self.dtypes.expert}
        return quantised.get(matrix.role) or Weights(self.model.float_dtype)

    def _padded(self, matrix: Matrix) -> Matrix:
        unit = _MX_K if DTYPES[self._weights(matrix).dtype].mx else 1
        # What an activation gives is the K of the next matmul.
        unit_n = 1 if not matrix.activation else unit if matrix.activation == "plain" else 2 * unit
        n, k = math.ceil(matrix.n / unit_n) * unit_n, math.ceil(matrix.k / unit) * unit
        for axis, exact, padded in (("N", matrix.n, n), ("K", matrix.k, k)):
            if padded != exact:
                why = f"MX scales need K in multiples of {unit}" if unit > 1 else "it does not split evenly"
                self.padding.append(
                    f"{matrix.name}: {axis} is padded from {exact:.7g} to {padded}, as {why}."
                )
        return matrix._replace(n=n, k=k)

    def _bytes(self, matrix: Matrix) -> float:
        dtype, packed_bytes = self._weights(matrix)
        return matrix.parameters * (packed_bytes or DTYPES[dtype].element_bytes)

    @cached_property
    def weight_bytes(self) -> float:
        tables = self._bytes(self._head) * (1 if self.model.tied else 2)
        dense = sum(layers * self._bytes(matrix) for matrix, layers in self._matrices.items())
        expert = sum(layers * self._bytes(each) for layers, held in self._experts.values() for each in held)
        return tables + dense + expert * self._own_experts + self.model.vectors * ACTIVATION_BYTES

    def cache_bytes(self, length: int) -> float:
        """Of one sequence of this chip's attention group."""
        blocks = self.model.attention.items()
        return sum(n * block.cache_bytes(self.layout.tp, length, self._kv_bytes) for block, n in blocks)

    def work(self, step: Step, replica_sequences: int, chunk_tokens: int, rates: Rates) -> Iterator[Work]:
        """`replica_sequences` counts those of all attention groups, whose tokens meet at the experts."""
        tokens = step.sequences * step.tokens
        passes = -(-tokens // chunk_tokens) if step.name == "prefill" else 1
        rows, all_rows = -(-tokens // passes), -(-replica_sequences * step.tokens // passes)
        for matrix, layers in self._matrices.items():
            if matrix.only in (None, step.name):
                yield from self._kernels(matrix, rows, None, layers * passes, rates)
        for block, (layers, matrices) in self._experts.items():
            yield from self._routed(block, matrices, all_rows, layers * passes, rates)
        yield from self._kernels(self._head, step.sequences, None, 1, rates)
        yield from self._attention(step, passes, rates)

        blocks, tp = 2 * self.model.layers * passes, self.layout.tp
        stream_bytes = rows * self.model.hidden * ACTIVATION_BYTES
        # Each block's output and the residual are read; their sum and its norm are written.
        yield Work("norm and residual", blocks, rates.vector(4 * stream_bytes))
        if tp > 1:
            logit_bytes = step.sequences * self.model.vocabulary * ACTIVATION_BYTES
            yield Work("all-reduce", blocks, rates.all_gather(stream_bytes, tp, 2))
            yield Work("gather logits", 1, rates.all_gather(logit_bytes, tp))

    def _attention(self, step: Step, passes: int, rates: Rates) -> Iterator[Work]:
        found = Counter[Work]()
        for block, layers in self.model.attention.items():
            for core in block.cores(self.layout.tp, step, self._kv_bytes):
                share = step.sequences / passes
                bound = rates.attention(share * core.operations, share * core.hbm_bytes)
                found[Work(core.name, 0, bound)] += layers * passes
        return (each._replace(calls=calls) for each, calls in found.items())

    def _routed(
        self, block: Experts, matrices: list[Matrix], tokens: int, calls: int, rates: Rates
    ) -> Iterator[Work]:
        """Tokens choose experts at random, so a small batch leaves many of a chip's experts unread."""
        rows = -(-tokens * block.top_k * self._own_experts // block.count)
        reached = self._own_experts * (1 - (1 - block.top_k / block.count) ** tokens)
        for matrix in matrices:
            yield from self._kernels(matrix, rows, max(1, round(reached)), calls, rates)
        routed_bytes = rows * self.model.hidden * ACTIVATION_BYTES
        yield Work("sort and unsort tokens", 2 * calls, rates.vector(2 * routed_bytes))
        if self.layout.groups > 1:
            yield Work("dispatch and combine", 2 * calls, rates.all_to_all(routed_bytes, self.layout.chips))

    def _kernels(
        self, matrix: Matrix, rows: int, groups: int | None, calls: int, rates: Rates
    ) -> Iterator[Work]:
        dtype, cols = self._weights(matrix).dtype, int(matrix.n)
        swiglu = matrix.activation in ("swiglu", "clamped swiglu")
        # DequantSwigluQuant takes int8's accumulators as they are, and adds the bias itself.
        raw = swiglu and dtype == "int8"
        fields = {
            "groups": groups,
            "batch": matrix.heads,
            "bias": matrix.bias and not raw,
            "out_dtype": raw and "int32",
        }
        yield Work(matrix.name, calls, Call("matmul", dtype, (rows, cols, int(matrix.k)), _given(fields)))
        owner = matrix.name.removesuffix(" up").removesuffix(" gate and")
        if swiglu:
            clamped = int(matrix.activation == "clamped swiglu")
            # Groups select each expert's scales. Where there are none, A2 still needs one group to clamp.
            wishes = _given({"groups": (raw and groups) or clamped, "swiglu_mode": clamped})
            x_dtype = "int32" if raw else self.model.float_dtype
            call = Call("swiglu", x_dtype, (rows, cols), _given({"bias": matrix.bias and raw}), wishes)
            yield Work(f"{owner} SwiGLU", calls, call)
        elif matrix.activation:
            moved = rows * cols * (2 if matrix.activation == "plain" else 1.5) * ACTIVATION_BYTES
            yield Work(f"{owner} activation", calls, rates.vector(moved))


def _given(fields: Mapping[str, Value]) -> Fields:
    return tuple((name, value) for name, value in fields.items() if value)
