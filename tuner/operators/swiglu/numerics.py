"""DequantSwigluQuant's inputs, and the check of every element of its outputs, a few rows at a time."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import ml_dtypes
import numpy as np

from tilewright.analytical.operator import Task
from tilewright.analytical.swiglu.fields import OUTPUT_TYPES
from tilewright.analytical.swiglu.problem import Swiglu
from tilewright.tuner.numerics import Case, formats, require_room
from tilewright.tuner.operators.swiglu.reference import Array, Tensors, convert, decode, unrounded

_CHUNK_ELEMENTS = 1 << 18
_DTYPES = {"int32": np.int32, "fp32": np.float32, "fp16": np.float16, "bf16": ml_dtypes.bfloat16}
_ACCUMULATOR = 2048
"""The size of int32 inputs. Their weight scales undo it."""
_SCALE_TOLERANCE = 2e-3


def make_case(task: Task, directory: Path) -> Case:
    p = task.problem
    assert isinstance(p, Swiglu)
    outputs = p.out_rows * p.width
    require_room(p.chip, p.rows * p.cols * p.x_bytes + outputs, directory, reference_bytes=2 * outputs)
    rng = np.random.default_rng(0)
    tensors = _parameters(rng, p)
    inputs = {name: directory / f"{name}.bin" for name in ("x", *tensors)}
    for name, tensor in tensors.items():
        inputs[name].write_bytes(tensor.tobytes())
    with inputs["x"].open("wb") as file:
        for rows in _chunks(p.rows, p.cols):
            file.write(_random_x(rng, p, len(rows)).tobytes())
    tensors["x"] = np.memmap(inputs["x"], _DTYPES[p.dtype], "r", shape=(p.rows, p.cols))
    expected = _expect(p, tensors, directory / "expected.bin")
    return Case(inputs, ("y", "scale") if p.is_dynamic else ("y",), expected.check)


def _chunks(rows: int, cols: int) -> Iterator[Array]:
    step = max(1, _CHUNK_ELEMENTS // cols)
    return (np.arange(first, min(first + step, rows)) for first in range(0, rows, step))


def _reach(p: Swiglu) -> float:
    """Return the size of dequantised values: past the clamp, so that a kernel which skips it is caught."""
    return 1.5 * min(p.clamp_limit, 100) if p.clamp_limit else 4.0


def _random_x(rng: np.random.Generator, p: Swiglu, rows: int) -> Array:
    numbers = rng.random((rows, p.cols), np.float32) * 2 - 1
    return (numbers * (_ACCUMULATOR if p.dtype == "int32" else _reach(p))).astype(_DTYPES[p.dtype])


def _parameters(rng: np.random.Generator, p: Swiglu) -> dict[str, Array]:
    """Return scales and biases that differ by group and place, so that a misplaced one shows."""
    groups, reach, largest = p.groups or 1, _reach(p), OUTPUT_TYPES[p.dst_type].largest
    tensors: dict[str, Array] = {}

    def draw(name: str, shape: tuple[int, ...], low: float, high: float, dtype: str = "fp32") -> None:
        tensors[name] = (low + (high - low) * rng.random(shape, np.float32)).astype(_DTYPES[dtype])

    if p.weight_scale:
        draw("weight_scale", (groups, p.cols), 0.5 * reach / _ACCUMULATOR, 1.5 * reach / _ACCUMULATOR)
    if p.activation_scale:
        draw("activation_scale", (p.rows,), 0.5, 1.5)
    if p.bias_dtype:
        most = (_ACCUMULATOR if p.bias_dtype == "int32" else reach) / 4
        draw("bias", (groups, p.cols), -most, most, p.bias_dtype)
    if p.quant_scale_dtype:
        shape = (groups, p.width if p.quant_scale == "vector" else 1)
        unit = 1.0 if p.is_dynamic else reach**2 / 2 / largest
        draw("quant_scale", shape, 0.5 * unit, 1.5 * unit, p.quant_scale_dtype)
        if p.quant_offset:
            draw("quant_offset", shape, -largest / 8, largest / 8, p.quant_scale_dtype)
    if p.groups:
        counts = np.array(p.group_rows, np.int64)
        tensors["group_index"] = (
            np.column_stack([rng.permutation(groups), counts]) if p.group_pairs else counts
        )
    return tensors


def _expect(p: Swiglu, tensors: Tensors, path: Path) -> "_Expected":
    """Return what y may hold.

    Kernels differ in their last bits, so an element near a border may round either way.
    """
    rows = sum(p.group_rows)
    scales = np.empty(rows, np.float32)
    with path.open("wb") as file:
        for part in _chunks(rows, p.width):
            numbers, scale = unrounded(p, tensors, part)
            scales[part] = 0 if scale is None else scale
            slack = (
                1
                if p.dst_type == "int8"
                else 1e-2 * np.abs(numbers) + 1e-5 * OUTPUT_TYPES[p.dst_type].largest
            )
            for bound in (numbers - slack, numbers + slack):
                file.write(convert(bound, p.dst_type, p.round_mode).tobytes())
    return _Expected(p, path, scales)


@dataclass(frozen=True)
class _Expected:
    """Only the rows that the groups cover: the rest of each output is junk."""

    problem: Swiglu
    bounds: Path
    """For each chunk of rows, the codes of the lowest right values, then those of the highest."""
    scales: Array

    def check(self, outputs: Mapping[str, Path]) -> str | None:
        p = self.problem
        row_bytes = p.width * OUTPUT_TYPES[p.dst_type].bits // 8
        for name, each in {"y": row_bytes, **({"scale": 4} if p.is_dynamic else {})}.items():
            if (size := outputs[name].stat().st_size) != p.out_rows * each:
                return f"{name} has {size:,} bytes, not {p.out_rows * each:,}"
        wrong_y = self._check_y(outputs["y"], row_bytes)
        return wrong_y or (self._check_scale(outputs["scale"]) if p.is_dynamic else None)

    def _check_y(self, path: Path, row_bytes: int) -> str | None:
        p, wrong, first = self.problem, 0, ""
        with path.open("rb") as file, self.bounds.open("rb") as bounds:
            for rows in _chunks(len(self.scales), p.width):
                codes = np.fromfile(file, np.uint8, len(rows) * row_bytes)
                got = decode(formats.unpack_fp4(codes) if row_bytes < p.width else codes, p.dst_type)
                low, high = decode(np.fromfile(bounds, np.uint8, 2 * got.size), p.dst_type).reshape(2, -1)
                right = (low <= got) & (got <= high)  # written so that a NaN is wrong
                wrong += right.size - int(np.count_nonzero(right))
                if wrong and not first:
                    place = int(right.argmin())
                    where = f"[{rows[place // p.width]}, {place % p.width}]"
                    first = f"{where} is {got[place]:g}, not from {low[place]:g} to {high[place]:g}"
        return (
            f"{wrong:,} of {len(self.scales) * p.width:,} elements of y are wrong; {first}" if wrong else None
        )

    def _check_scale(self, path: Path) -> str | None:
        got = np.fromfile(path, np.float32, len(self.scales))
        with np.errstate(invalid="ignore"):
            wrong = np.flatnonzero(~(np.abs(got - self.scales) <= _SCALE_TOLERANCE * self.scales))
        if not len(wrong):
            return None
        row = wrong[0]
        first = f"[{row}] is {got[row]:g}, not {self.scales[row]:g}"
        return f"{len(wrong):,} of {len(got):,} scales are wrong; {first}"
