"""A matmul problem: its fields, their defaults and the combinations that exist."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tilewright.analytical.chips import Chip
from tilewright.analytical.dtypes import ALIASES, DTYPES
from tilewright.analytical.errors import InputError
from tilewright.analytical.fields import choice, flag, number_list, numbers, size
from tilewright.analytical.matmul import aclnn
from tilewright.analytical.matmul.sample_fixes import needed_fixes
from tilewright.analytical.matmul.stock.fields import names_exact_size
from tilewright.analytical.operator import LIBRARY, Problem

KERNELS = ("basic", "api", "tiles", "api-norm", "stock")
MAX_GROUPS = 4096
MAX_ELEMENTS = 2**48
"""The most elements of one matrix, which keeps counts of blocks within 64 bits."""
_FLOATS = ("fp16", "bf16", "fp32")
NARROW_WEIGHTS = {
    "int8": ("int4",),
    **dict.fromkeys(("mxfp8", "fp8"), ("mxfp4_e2m1",)),
    **dict.fromkeys(("fp16", "bf16"), ("int8", "int4", "mxfp4_e2m1")),
}
"""For each type of A, the narrower types in which B may be stored."""

FIELDS = (
    size("M", "Rows of A and of the output."),
    size("N", "Columns of the output."),
    size("K", "The reduced dimension."),
    choice(
        "dtype",
        "Type of A and B. Default: mxfp4 on the 950, else fp16.",
        (name for name in DTYPES if name not in ("int32", "int4")),
        ALIASES,
    ),
    choice(
        "b_dtype",
        "Type in which B is stored, if it is narrower than dtype, as in W4A8. Default: dtype.",
        (name for name in DTYPES if name != "int32"),
        ALIASES,
    ),
    choice(
        "kernel",
        "Kernel family. Default: basic for plain mxfp4 or fp16, tiles with groups or b_dtype, else api.",
        KERNELS,
    ),
    choice(
        "out_dtype",
        "Type of the output. Default: a 16- or 32-bit float input's own, else bf16.",
        (*_FLOATS, "int32", "int8", "fp8", "hif8"),
        ALIASES,
    ),
    choice("a_layout", "How A is stored. Default: mk.", ("mk", "km")).with_default("mk"),
    choice(
        "b_layout", "How B is stored. Default: nk.", ("nk", "kn", "nz"), {"fractal_nz": "nz"}
    ).with_default("nk"),
    size("batch", "Independent matmuls in one launch. Default: 1.").with_default(1),
    size("groups", "Experts that share the M rows. Default: none.", low=0),
    number_list(
        "group_index", "Rows of each group, such as 12,0,7. Default: even shares.", ",", 0, MAX_GROUPS
    ),
    flag("bias", "Add a bias row."),
    choice("l2", "Whether the inputs are in L2 at launch. Default: cold.", ("cold", "warm")).with_default(
        "cold"
    ),
)


@dataclass(frozen=True)
class Matmul(Problem):
    dtype: str
    M: int
    N: int
    K: int
    b_dtype: str | None
    kernel: str
    out_dtype: str
    a_layout: str
    b_layout: str
    batch: int
    groups: int | None
    group_index: str | None
    bias: bool
    l2: str

    @property
    def kernel_name(self) -> str:
        return self.kernel

    @property
    def band_name(self) -> str:
        """The two 16-bit floats take the same path through the chip."""
        return "stock" if self.kernel == "stock" else "fp16" if self.dtype == "bf16" else self.dtype

    @property
    def library_band_name(self) -> str:
        return f"{LIBRARY} {self.dtype}"

    @property
    def group_rows(self) -> tuple[int, ...]:
        """The rows of each group, if they are given."""
        return numbers(self.group_index)

    @property
    def rows(self) -> int:
        """The rows of A that are multiplied, in all batch entries or groups."""
        return sum(self.group_rows) or self.batch * self.M

    def caution(self, tiling: Mapping[str, int]) -> str | None:
        if self.kernel == "stock" and names_exact_size(
            tiling["tilingEnable"], tiling["iterateOrder"], self.M, self.N, self.K, DTYPES[self.dtype].bits
        ):
            return "This tiling cannot go into a bank: it is wrong for the other sizes that share its key."
        if (self.groups or 1) > 1 and not self.group_index:
            return (
                "Times and gains are for even groups. If your routing is skewed, give a typical group_index."
            )
        return super().caution(tiling)

    def doubt_of_reach(self) -> str | None:
        if self.kernel != "stock" or _is_sent_to_v3(self):
            return None
        return (
            "aclnn probably gives this shape to MatMulV2, which ignores the bank. "
            "A profile or --runner torch shows whether it does."
        )

    def requires(self, tiling: Mapping[str, int]) -> tuple[str, ...]:
        return needed_fixes(self, tiling) if self.kernel == "basic" else ()


def _is_sent_to_v3(p: Matmul) -> bool:
    """Return whether aclnn's source, or what runs show of its closed selector, sends a matmul to MatMulV3."""
    a_km, is_nz = p.a_layout == "km", p.b_layout == "nz"
    if p.dtype == "fp32":
        is_forced = is_nz
    else:
        is_forced = p.out_dtype == "fp32" or (not is_nz and aclnn.is_wide_decode(p.M, p.N, p.K, a_km))
    return is_forced or not aclnn.calls_v2(p.M, p.N, p.K, a_km, p.b_layout == "kn", p.chip.cube_cores)


def default_output(dtype: str) -> str:
    """Return the type of the output for a problem that names none."""
    return dtype if dtype in _FLOATS else "bf16"


def make_problem(chip: Chip, given: Mapping[str, Any]) -> Matmul:
    dtype = given.get("dtype", "mxfp4" if "mxfp4" in chip.macs_per_cycle else "fp16")
    if dtype not in chip.macs_per_cycle:
        raise InputError(f"{chip.name} has no {dtype}; allowed: {', '.join(chip.macs_per_cycle)}")
    plain = {
        "out_dtype": default_output(dtype),
        "b_dtype": None,
        "a_layout": "mk",
        "b_layout": "nk",
        "batch": 1,
        "groups": None,
        "bias": False,
    }
    values = {"l2": "cold", "group_index": None, **plain, **given, "dtype": dtype}
    values["groups"] = given.get("groups", len(numbers(values["group_index"]))) or None
    values["b_dtype"] = None if values["b_dtype"] == dtype else values["b_dtype"]
    extras = [name for name, default in plain.items() if values[name] != default]
    if values["groups"] or values["b_dtype"]:
        values.setdefault("kernel", "tiles")
    values.setdefault("kernel", "basic" if dtype in ("mxfp4", "fp16") and not extras else "api")
    problem = Matmul(chip=chip, **values)
    _check(problem, extras)
    return problem


def why_not_stock(problem: Matmul) -> str | None:
    """Return why a knowledge bank entry of MatMulV3 cannot reach this problem; None if one can."""
    if not problem.chip.traits.has_matmul_bank:
        return (
            f"on {problem.chip.name}, MatMulV3 never looks up its knowledge bank, so no tiling can reach it; "
            "that works only on the 910B and 910_93"
        )
    if problem.dtype not in _FLOATS or problem.b_dtype:
        return f"MatMulV3 takes inputs of {', '.join(_FLOATS)}; quantised matmuls are other operators"
    if problem.out_dtype not in (problem.dtype, "fp32"):
        return f"MatMulV3's output is of its inputs' type or fp32, not {problem.out_dtype}"
    if problem.batch > 1 or problem.groups:
        return "batched and grouped matmuls are other operators, which have no usable knowledge bank"
    return None


def _check_groups(problem: Matmul) -> None:
    if len(problem.group_rows) != problem.groups:
        raise InputError(
            f"group_index has {len(problem.group_rows)} counts, but groups is {problem.groups or 0}"
        )
    if not 0 < (total := sum(problem.group_rows)) <= problem.M:
        raise InputError(
            f"the sum of group_index, {total}, must be from 1 to M = {problem.M}; "
            "give each group's own count, not running totals"
        )


def _check_weights(problem: Matmul) -> None:
    allowed = NARROW_WEIGHTS.get(problem.dtype, ())
    if problem.b_dtype not in allowed:
        choices = ", ".join((problem.dtype, *allowed))
        raise InputError(
            f"with dtype {problem.dtype}, b_dtype cannot be {problem.b_dtype}; allowed: {choices}"
        )
    if problem.kernel != "tiles":
        raise InputError(f"b_dtype needs kernel tiles, not {problem.kernel}")


def _check(problem: Matmul, extras: list[str]) -> None:
    if problem.kernel == "stock" and (reason := why_not_stock(problem)):
        raise InputError(f"kernel stock is not available: {reason}")
    if problem.group_index:
        _check_groups(problem)
    if problem.b_dtype:
        _check_weights(problem)
    if problem.groups and problem.kernel != "tiles":
        raise InputError(f"groups need kernel tiles, not {problem.kernel}")
    if problem.groups and problem.batch > 1:
        raise InputError("a matmul has groups or a batch, not both")
    m, n, k, copies = problem.M, problem.N, problem.K, problem.groups or problem.batch
    if max(problem.batch * m * max(n, k), copies * n * k) > MAX_ELEMENTS:
        raise InputError("a matrix may have at most 2^48 elements, all of its batch or groups together")
    if problem.out_dtype == "int32" and problem.dtype != "int8":
        raise InputError(f"only int8 inputs give int32; allowed for {problem.dtype}: {', '.join(_FLOATS)}")
    if problem.out_dtype in ("fp8", "hif8") and problem.out_dtype not in problem.chip.macs_per_cycle:
        raise InputError(f"{problem.chip.name} has no {problem.out_dtype}; allowed: {', '.join(_FLOATS)}")
    if problem.kernel != "basic":
        return
    if not (DTYPES[problem.dtype].mx or problem.dtype in ("fp16", "bf16")):
        raise InputError(f"kernel basic takes MX and 16-bit inputs, not {problem.dtype}; allowed: api, tiles")
    # The other 16-bit output breaks a rule instead, so that such a run can still be timed.
    if refused := [name for name in extras if name != "out_dtype" or DTYPES[problem.out_dtype].bits != 16]:
        raise InputError(f"kernel basic has no choice of {', '.join(refused)}; allowed: api, tiles")
