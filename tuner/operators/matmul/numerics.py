"""A matmul's inputs, and a check of every element of its output that needs no full product.

Each row of A, and of B, is drawn from a pool of a few hundred random rows. Every element of the output is
then an entry of the small product of the two pools. The draw has no period, so a kernel that reads or writes
the wrong rows does not get the right numbers.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, BinaryIO

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from tilewright.analytical.dtypes import DTYPES, MX_BLOCK
from tilewright.analytical.errors import InputError
from tilewright.analytical.matmul.problem import Matmul
from tilewright.analytical.operator import Task
from tilewright.tuner.numerics import Case, formats, require_room

Array = NDArray[Any]

_POOL_ROWS, _FEWEST_POOL_ROWS, _POOL_ELEMENTS = 509, 17, 1 << 25
_POOL_CHUNK, _CHUNK = 1 << 20, 1 << 17
_SCALE_PAIR = 2 * MX_BLOCK
_NARROW = {"mxfp4": "e1m2", "mxfp4_e2m1": "e2m1", "mxfp8": "e4m3", "fp8": "e4m3", "hif8": "hif8"}
_WIDE = {"fp16": np.float16, "bf16": ml_dtypes.bfloat16, "fp32": np.float32, "int32": np.int32}
_STEP = {"fp16": 2**-10, "bf16": 2**-7, "fp32": 2**-23, "int32": 0.0}


def make_case(task: Task, directory: Path) -> Case:
    problem = task.problem
    assert isinstance(problem, Matmul)
    _refuse_unfit(problem, directory)
    rng = np.random.default_rng(0)
    copies = problem.groups or problem.batch
    most = max(_FEWEST_POOL_ROWS, min(_POOL_ROWS, _POOL_ELEMENTS // problem.K))
    a_draw, b_draw = _draw(rng, problem.batch, problem.M, most), _draw(rng, copies, problem.N, most)
    a, b, product, spread = _pools(rng, problem, a_draw.max() + 1, b_draw.max() + 1)

    inputs = {
        **a.write(directory, "a", a_draw, k_first=problem.a_layout == "km"),
        **b.write(directory, "b", b_draw, k_first=problem.b_layout == "kn"),
    }
    bounds = np.arange(copies + 1, dtype=np.int64) * a_draw.size // copies
    if problem.group_index:
        bounds = np.cumsum([0, *problem.group_rows])
    exact = problem.out_dtype == "int32"
    bias = np.rint(rng.uniform(-1, 1, problem.N) * (spread + 1)) if problem.bias else None
    for name, tensor, dtype in (
        ("bias", bias, np.int32 if problem.dtype == "int8" else np.float32),
        ("group_list", bounds[1:] if problem.groups else None, np.int64),
    ):
        if tensor is not None:
            inputs[name] = directory / f"{name}.bin"
            inputs[name].write_bytes(tensor.astype(dtype).tobytes())
    reference = _Reference(
        product=product.astype(np.float64 if exact else np.float32),
        a_draw=a_draw.ravel(),
        b_draw=b_draw,
        bounds=bounds,
        bias=bias,
        dtype=np.dtype(_WIDE[problem.out_dtype]),
        # One step of the output's type, and what summing in fp32 can lose in any order, even by truncation.
        relative=_STEP[problem.out_dtype],
        absolute=0 if exact else spread * max(2**-10, problem.K * 2**-26),
    )
    return Case(inputs, ("c",), reference.check)


def _refuse_unfit(problem: Matmul, directory: Path) -> None:
    unfit = {
        "b_layout": problem.b_layout == "nz",
        "out_dtype": problem.out_dtype not in _WIDE,
        "b_dtype": problem.b_dtype,
    }
    for name in (name for name, is_unfit in unfit.items() if is_unfit):
        what = f"{name} {problem.value(name)}"
        raise InputError(f"{what} has no built-in check; give the recipe its own `setup` and `verify`")
    rows, columns = problem.batch * problem.M, (problem.groups or problem.batch) * problem.N
    size = (rows + columns) * problem.K * DTYPES[problem.dtype].element_bytes
    size += rows * problem.N * DTYPES[problem.out_dtype].element_bytes
    require_room(problem.chip, size, directory)


def _draw(rng: np.random.Generator, copies: int, rows: int, most: int) -> Array:
    """Return each row's place in the pool: one shuffle after another, so a small matrix repeats no row."""
    size = min(copies * rows, most)
    shuffles = np.tile(np.arange(size, dtype=np.int16), (math.ceil(copies * rows / size), 1))
    return rng.permuted(shuffles, axis=1).ravel()[: copies * rows].reshape(copies, rows)


@dataclass(frozen=True)
class _Pool:
    elements: Array
    scales: Array | None
    fp4: bool

    def write(self, directory: Path, name: str, draw: Array, *, k_first: bool) -> dict[str, Path]:
        tensors = {name: (self.elements, self.fp4)}
        if self.scales is not None:
            # Scales move in pairs, which makes those of a K-first matrix [K / 64, rows, 2].
            tensors[f"{name}_scale"] = (self.scales.view(np.uint16), False)
        paths = {each: directory / f"{each}.bin" for each in tensors}
        for each, (pool, fp4) in tensors.items():
            with paths[each].open("wb") as file:
                for piece in _pieces(pool, draw, k_first):
                    file.write((formats.pack_fp4(piece) if fp4 else piece).tobytes())
        return paths


def _pieces(pool: Array, draw: Array, k_first: bool) -> Iterator[Array]:
    """Yield the drawn matrices in the order of their file, a few whole lines at a time."""
    if k_first:
        for rows in draw:
            for part in _slices(0, pool.shape[1], _POOL_CHUNK // len(rows)):
                yield pool.T[part].take(rows, axis=1)
    else:
        for part in _slices(0, draw.size, _POOL_CHUNK // pool.shape[1]):
            yield pool[draw.ravel()[part]]


def _slices(start: int, stop: int, step: int) -> Iterator[slice]:
    step = max(1, step)
    return (slice(first, min(first + step, stop)) for first in range(start, stop, step))


def _pools(
    rng: np.random.Generator, problem: Matmul, a_rows: int, b_rows: int
) -> tuple[_Pool, _Pool, Array, float]:
    """Return both pools, their product, and the typical size of an element of it."""
    rows = int(a_rows + b_rows)
    product, squares = np.zeros((a_rows, b_rows)), 0.0
    element_parts, scale_parts = [], []
    for part in _slices(0, problem.K, _POOL_CHUNK // rows // _SCALE_PAIR * _SCALE_PAIR):
        elements, scales, numbers = _random_rows(rng, problem, rows, part.stop - part.start)
        element_parts.append(elements)
        scale_parts.append(scales)
        numbers = numbers.astype(np.float64)
        product += numbers[:a_rows] @ numbers[a_rows:].T
        squares += float(np.vdot(numbers, numbers))
    dtype = DTYPES[problem.dtype]
    elements, scales = np.hstack(element_parts), np.hstack(scale_parts)
    a, b = (
        _Pool(elements[side], scales[side] if dtype.mx else None, dtype.bits == 4)
        for side in (slice(a_rows), slice(a_rows, None))
    )
    return a, b, product, squares / rows / math.sqrt(problem.K)


def _random_rows(rng: np.random.Generator, problem: Matmul, rows: int, k: int) -> tuple[Array, Array, Array]:
    """Return the elements as stored, their MX scales, and the numbers that they stand for."""
    dtype, no_scales = problem.dtype, np.empty((rows, 0), np.uint8)
    if dtype == "int8":
        most = 2 if problem.out_dtype == "fp16" else 127  # The sums must fit the output.
        integers = rng.integers(-most, most, (rows, k), np.int8, endpoint=True)
        return integers, no_scales, integers
    numbers = rng.random((rows, -(-k // _SCALE_PAIR) * _SCALE_PAIR), np.float32) * 2 - 1
    if DTYPES[dtype].mx:
        # Blocks differ in size, so that a scale taken from the wrong block shows.
        powers = rng.integers(-1, 2, (rows, numbers.shape[1] // MX_BLOCK), np.int32).repeat(MX_BLOCK, axis=1)
        codes, scales = formats.quantise_mx(np.ldexp(numbers, powers), _NARROW[dtype])
        return codes[:, :k], scales, formats.dequantise_mx(codes, scales, _NARROW[dtype])[:, :k]
    if dtype in _NARROW:
        codes = formats.encode(numbers[:, :k], _NARROW[dtype])
        return codes, no_scales, formats.decode(codes, _NARROW[dtype])
    # With fp16's few digits, an fp32 kernel gives the same in HF32 mode.
    elements = numbers[:, :k].astype(np.float16).astype(_WIDE[dtype])
    return elements, no_scales, elements


@dataclass(frozen=True)
class _Reference:
    product: Array
    a_draw: Array
    b_draw: Array
    bounds: Array
    """The output's rows from `bounds[i]` to `bounds[i + 1]` use B's copy `i`: a batch's, or an expert's."""
    bias: Array | None
    dtype: np.dtype[Any]
    relative: float
    absolute: float

    def check(self, outputs: Mapping[str, Path]) -> str | None:
        count = self.a_draw.size * self.b_draw.shape[1]
        size, expected = outputs["c"].stat().st_size, count * self.dtype.itemsize
        if size != expected:
            return f"the output has {size:,} bytes, not {expected:,}"
        wrong, first = 0, ""
        with outputs["c"].open("rb") as file, np.errstate(invalid="ignore"):
            for top, got, want in self._chunks(file):
                # Written so that a NaN is wrong.
                right = np.abs(got - want) <= np.abs(want) * self.relative + self.absolute
                wrong += right.size - int(np.count_nonzero(right))
                if wrong and not first:
                    row, column = divmod(int(right.argmin()), right.shape[1])
                    first = f"[{top + row}, {column}] is {got[row, column]:.6g}, not {want[row, column]:.6g}"
        return f"{wrong:,} of {count:,} elements are wrong; {first}" if wrong else None

    def _chunks(self, file: BinaryIO) -> Iterator[tuple[int, Array, Array]]:
        """Yield a few rows at a time: the first one's number, what the file holds and should hold."""
        for columns, (start, stop) in zip(self.b_draw, pairwise(self.bounds.tolist()), strict=True):
            columns = columns.astype(np.intp)
            for rows in _slices(start, stop, _CHUNK // max(len(columns), _POOL_ROWS)):
                want = self.product[self.a_draw[rows]].take(columns, axis=1)
                if self.bias is not None:
                    want += self.bias
                got = np.frombuffer(file.read(want.size * self.dtype.itemsize), self.dtype)
                yield rows.start, got.astype(want.dtype).reshape(want.shape), want
