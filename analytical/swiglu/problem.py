"""A DequantSwigluQuant problem: its defaults, the API's constraints and the kernel that runs it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Any

from tilewright.analytical.chips import Chip
from tilewright.analytical.dtypes import DTYPES
from tilewright.analytical.errors import InputError
from tilewright.analytical.fields import numbers
from tilewright.analytical.operator import Problem
from tilewright.analytical.swiglu.fields import FIELDS, OUTPUT_TYPES

MAX_FULL_ROW = 5120
"""The widest row of y that the 950 handles in one piece."""
MAX_A2_GROUPED_COLS = 7232

MAX_ELEMENTS = 2**40
_GLU_DEFAULTS = {"clamp_limit": 7.0, "glu_alpha": 1.702, "glu_bias": 1.0}
_GLU_CONSTANTS = ((), tuple(_GLU_DEFAULTS), tuple(_GLU_DEFAULTS), ("clamp_limit",))
"""Those that each swiglu_mode reads."""


class Variant(StrEnum):
    FULL_ROW = "full-row"
    SPLIT_ROW = "split-row"
    NON_LAST = "non-last-axis"
    A2_GROUPED = "a2-grouped"
    A2_UNGROUPED = "a2-ungrouped"


@dataclass(frozen=True)
class Swiglu(Problem):
    """A parameter that has no effect is None, so that equal problems have equal keys."""

    dtype: str
    rows: int
    cols: int
    row_shape: str | None
    weight_scale: bool
    activation_scale: bool
    bias: bool
    bias_dtype: str | None
    quant_mode: str
    smooth: bool
    quant_scale: str | None
    quant_scale_dtype: str | None
    quant_offset: bool
    dst_type: str
    round_mode: str
    activate_left: bool
    activate_dim: int
    """Negative: counted from the last axis."""
    swiglu_mode: int
    clamp_limit: float | None
    glu_alpha: float | None
    glu_bias: float | None
    groups: int | None
    group_index: str | None
    group_pairs: bool
    l2: str

    @property
    def kernel_name(self) -> str:
        return self.kernel.value

    @property
    def band_name(self) -> str:
        """Timings of plain rows say little about groups, or about rows that are too wide for one tile."""
        if self.groups:
            return f"{self.dtype} grouped"
        if self.activate_dim != -1:
            return f"{self.dtype} {self.kernel}"
        return f"{self.dtype} wide" if self.width > MAX_FULL_ROW else self.dtype

    @property
    def assumes_even_groups(self) -> bool:
        return (self.groups or 1) > 1 and not self.group_index

    def caution(self, tiling: Mapping[str, int]) -> str | None:
        text = "Times and gains are for even groups. If your routing is skewed, give a typical group_index."
        return text if self.assumes_even_groups else None

    @cached_property
    def kernel(self) -> Variant:
        if not self.chip.traits.has_vector_registers:
            return Variant.A2_GROUPED if self.groups else Variant.A2_UNGROUPED
        if self.activate_dim != -1:
            return Variant.NON_LAST
        return Variant.SPLIT_ROW if self.width > MAX_FULL_ROW else Variant.FULL_ROW

    def with_rows(self, rows: int) -> "Swiglu":
        """Return `changed(rows=rows)` sooner, since the kernel does not depend on the rows."""
        problem = object.__new__(Swiglu)
        problem.__dict__.update(self.__dict__, rows=rows)
        problem.__dict__.pop("group_rows", None)
        return problem

    @property
    def x_shape(self) -> tuple[int, ...]:
        return (*(numbers(self.row_shape) or (self.rows,)), self.cols)

    @property
    def width(self) -> int:
        """The last axis of y."""
        return self.cols // 2 if self.activate_dim == -1 else self.cols

    @property
    def out_rows(self) -> int:
        return self.rows if self.activate_dim == -1 else self.rows // 2

    @property
    def is_dynamic(self) -> bool:
        return self.quant_mode == "dynamic"

    @property
    def x_bytes(self) -> int:
        return DTYPES[self.dtype].bits // 8

    @property
    def bias_bytes(self) -> int:
        return DTYPES[self.bias_dtype].bits // 8 if self.bias_dtype else 0

    @cached_property
    def group_rows(self) -> tuple[int, ...]:
        """Rows of y in each group: as given, else even shares. With no groups, one group has them all."""
        if self.group_index:
            return numbers(self.group_index)
        groups = self.groups or 1
        share, more = divmod(self.out_rows, groups)
        return (share + 1,) * more + (share,) * (groups - more)


def make_problem(chip: Chip, given: Mapping[str, Any]) -> Swiglu:
    values = _with_defaults(given)
    rank = max(2, len(numbers(values["row_shape"])) + 1)
    if not -rank <= values["activate_dim"] < rank:
        raise InputError(
            f"activate_dim must be from {-rank} to {rank - 1}: x has {rank} axes (see row_shape)"
        )
    values["activate_dim"] = values["activate_dim"] % rank - rank
    problem = Swiglu(chip=chip, **values)
    check(problem)
    unused: dict[str, Any] = dict.fromkeys(_GLU_DEFAULTS.keys() - _GLU_CONSTANTS[problem.swiglu_mode])
    if problem.activate_dim == -1 or rank == 2:
        unused["row_shape"] = None
    return problem.changed(**unused)


def check(problem: Swiglu) -> None:
    """Raise `InputError` if the operator refuses the problem."""
    for each in (_check_shape, _check_inputs, _check_quantisation, _check_activation, _check_groups):
        each(problem)
    if problem.chip.traits.has_vector_registers:
        _check_950(problem)
    else:
        _check_a2(problem)


def _with_defaults(given: Mapping[str, Any]) -> dict[str, Any]:
    dtype, dst_type = given.get("dtype", "int32"), given.get("dst_type", "int8")
    static = given.get("quant_mode") == "static"
    scale = given.get("quant_scale", "vector" if static or given.get("smooth") else "none")
    defaults = {
        "dtype": dtype,
        "weight_scale": dtype == "int32",
        "activation_scale": dtype == "int32",
        "bias": "bias_dtype" in given,
        "bias_dtype": "fp32" if given.get("bias") else None,
        "quant_mode": "dynamic",
        "smooth": not static and scale != "none",
        "quant_scale_dtype": None if scale == "none" else "fp32",
        "quant_offset": static,
        "dst_type": dst_type,
        "round_mode": OUTPUT_TYPES[dst_type].round_modes[0],
        "activate_left": given.get("swiglu_mode") == 1,
        "activate_dim": -1,
        "swiglu_mode": 0,
        "group_pairs": False,
        "l2": "cold",
    }
    settled = {
        "quant_scale": None if scale == "none" else scale,
        "groups": given.get("groups", len(numbers(given.get("group_index")))) or None,
    }
    return {**dict.fromkeys(each.name for each in FIELDS), **_GLU_DEFAULTS, **defaults, **given, **settled}


def _check_shape(p: Swiglu) -> None:
    if math.prod(p.x_shape[:-1]) != p.rows:
        raise InputError(f"row_shape {p.row_shape} does not multiply to rows, {p.rows}")
    if p.rows * p.cols > MAX_ELEMENTS:
        raise InputError("x may have at most 2^40 elements")
    if (halved := p.x_shape[p.activate_dim]) % 2:
        axis = "cols" if p.activate_dim == -1 else f"axis {p.activate_dim} of x"
        raise InputError(f"the axis that activate_dim halves must be a multiple of 2, but {axis} is {halved}")


def _check_inputs(p: Swiglu) -> None:
    if p.dtype == "int32" and not p.weight_scale:
        raise InputError("int32 x requires weight_scale")
    for name in ("weight_scale", "activation_scale", "bias"):
        if p.dtype != "int32" and getattr(p, name):
            raise InputError(f"{name} is only for int32 x, not {p.dtype}")
    if p.bias_dtype and not p.bias:
        raise InputError("bias_dtype is given, but there is no bias")


def _check_quantisation(p: Swiglu) -> None:
    if p.is_dynamic:
        if p.quant_scale == "scalar":
            raise InputError("a scalar quant_scale is only for quant_mode static; allowed: none, vector")
        if p.smooth != bool(p.quant_scale):
            raise InputError(
                "smooth and quant_scale disagree: in dynamic mode, smooth is a vector quant_scale"
            )
        if p.quant_offset:
            raise InputError("quant_offset is only for quant_mode static")
    elif not p.quant_scale:
        raise InputError("quant_mode static requires a quant_scale; allowed: scalar, vector")
    elif p.smooth:
        raise InputError("smooth is only for quant_mode dynamic; in static mode, quant_scale divides")
    if p.quant_scale_dtype and not p.quant_scale:
        raise InputError("quant_scale_dtype is given, but there is no quant_scale; add smooth")
    if p.quant_scale_dtype not in (None, "fp32") and p.kernel is not Variant.A2_GROUPED:
        raise InputError(
            f"quant_scale_dtype {p.quant_scale_dtype} is only for A2 and A3 with groups; use fp32"
        )
    output = OUTPUT_TYPES[p.dst_type]
    if p.round_mode not in output.round_modes:
        allowed = ", ".join(output.round_modes)
        raise InputError(f"dst_type {p.dst_type} has no round_mode {p.round_mode}; allowed: {allowed}")
    if output.bits == 4 and p.width % 2:
        raise InputError(
            f"with dst_type {p.dst_type} the last axis of y must be a multiple of 2, not {p.width}"
        )


def _check_activation(p: Swiglu) -> None:
    if p.clamp_limit is not None and p.clamp_limit <= 0:
        raise InputError(f"clamp_limit must be above 0, not {p.clamp_limit:g}")
    if p.swiglu_mode == 1 and not p.activate_left:
        raise InputError("swiglu_mode 1 requires activate_left: it activates the even columns")


def _check_groups(p: Swiglu) -> None:
    if p.group_pairs and not p.groups:
        raise InputError("group_pairs needs groups")
    if not p.group_index:
        return
    if len(p.group_rows) != p.groups:
        raise InputError(f"group_index has {len(p.group_rows)} counts, but groups is {p.groups or 0}")
    if (total := sum(p.group_rows)) > p.rows:
        raise InputError(
            f"the sum of group_index, {total}, cannot exceed the {p.rows} rows of x; "
            "it holds counts, not running totals"
        )
    if not total:
        raise InputError("every count of group_index is 0, which leaves no work to tune")


def _check_950(p: Swiglu) -> None:
    if p.swiglu_mode > 1:
        raise InputError(f"{p.chip.name} has no swiglu_mode {p.swiglu_mode}; allowed: 0, 1")
    if p.kernel is Variant.SPLIT_ROW and p.group_pairs:
        raise InputError(
            f"group_pairs is not read when the last axis of y exceeds {MAX_FULL_ROW}; give counts"
        )
    if p.kernel is not Variant.NON_LAST:
        return
    when = "when activate_dim is not the last axis"
    if p.width > MAX_FULL_ROW:
        raise InputError(f"{when}, the last axis of y cannot exceed {MAX_FULL_ROW}, but it is {p.width}")
    if p.groups:
        raise InputError(f"{when}, there can be no groups")
    if p.swiglu_mode:
        raise InputError(f"{when}, swiglu_mode must be 0: that kernel computes no other")


def _check_a2(p: Swiglu) -> None:
    on = f"on {p.chip.name}"
    if len(p.x_shape) > 2:
        raise InputError(f"{on} x has 2 axes, not {len(p.x_shape)}; leave out row_shape")
    if p.activate_dim != -1:
        raise InputError(f"{on} activate_dim must be -1, the last axis")
    if p.dst_type != "int8":
        raise InputError(f"{on} dst_type must be int8, not {p.dst_type}")
    if not (p.is_dynamic or p.quant_offset):
        raise InputError(f"{on} quant_mode static requires quant_offset")
    if not p.groups:
        if p.swiglu_mode:
            raise InputError(
                f"{on} swiglu_mode {p.swiglu_mode} needs groups (1 will do): without them, mode 0 is computed"
            )
        return
    if p.cols > MAX_A2_GROUPED_COLS:
        raise InputError(f"{on} with groups, cols cannot exceed {MAX_A2_GROUPED_COLS}, but it is {p.cols}")
    if p.cols % 64:
        raise InputError(
            f"{on} with groups, cols must be a multiple of 64; pad {p.cols} to {p.cols + -p.cols % 64}"
        )
    if p.dtype == "fp16":
        raise InputError(f"{on} with groups, x cannot be fp16; allowed: int32, bf16")
    if p.group_pairs and (p.dtype != "int32" or p.bias or p.swiglu_mode):
        raise InputError(f"{on} group_pairs needs int32 x, no bias and swiglu_mode 0")
    if p.group_pairs and 0 in p.group_rows and any(p.group_rows[p.group_rows.index(0) :]):
        raise InputError(f"{on} group_pairs stops at the first count of 0; put the empty groups last")
