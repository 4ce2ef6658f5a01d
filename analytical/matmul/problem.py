"""A matmul problem: its fields, their defaults and the combinations that exist."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tilewright.analytical.chips import Chip
from tilewright.analytical.dtypes import ALIASES, DTYPES
from tilewright.analytical.errors import InputError
from tilewright.analytical.fields import choice, flag, size
from tilewright.analytical.matmul.sample_fixes import needed_fixes
from tilewright.analytical.operator import Problem

KERNELS = ("basic", "api", "tiles", "api-norm")
_FLOATS = ("fp16", "bf16", "fp32")

FIELDS = (
    size("M", "Rows of A and of the output."),
    size("N", "Columns of the output."),
    size("K", "The reduced dimension."),
    choice(
        "dtype",
        "Type of A and B. Default: mxfp4 on the 950, else fp16.",
        (name for name in DTYPES if name != "int32"),
        ALIASES,
    ),
    choice(
        "kernel",
        "Kernel family. Default: basic for plain mxfp4 or fp16, tiles with groups, else api.",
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
    kernel: str
    out_dtype: str
    a_layout: str
    b_layout: str
    batch: int
    groups: int | None
    bias: bool
    l2: str

    @property
    def kernel_name(self) -> str:
        return self.kernel

    @property
    def band_name(self) -> str:
        return self.dtype

    def requires(self, tiling: Mapping[str, int]) -> tuple[str, ...]:
        return needed_fixes(self, tiling) if self.kernel == "basic" else ()


def default_output(dtype: str) -> str:
    """Return the type of the output for a problem that names none."""
    return dtype if dtype in _FLOATS else "bf16"


def make_problem(chip: Chip, given: Mapping[str, Any]) -> Matmul:
    dtype = given.get("dtype", "mxfp4" if "mxfp4" in chip.macs_per_cycle else "fp16")
    if dtype not in chip.macs_per_cycle:
        raise InputError(f"{chip.name} has no {dtype}; allowed: {', '.join(chip.macs_per_cycle)}")
    plain = {
        "out_dtype": default_output(dtype),
        "a_layout": "mk",
        "b_layout": "nk",
        "batch": 1,
        "groups": None,
        "bias": False,
    }
    values = {"l2": "cold", **plain, **given, "dtype": dtype, "groups": given.get("groups") or None}
    extras = [name for name, default in plain.items() if values[name] != default]
    if values["groups"]:
        values.setdefault("kernel", "tiles")
    values.setdefault("kernel", "basic" if dtype in ("mxfp4", "fp16") and not extras else "api")
    problem = Matmul(chip=chip, **values)
    _check(problem, extras)
    return problem


def _check(problem: Matmul, extras: list[str]) -> None:
    if problem.groups and problem.kernel != "tiles":
        raise InputError(f"groups need kernel tiles, not {problem.kernel}")
    if problem.groups and problem.batch > 1:
        raise InputError("a matmul has groups or a batch, not both")
    m, n, k, copies = problem.M, problem.N, problem.K, problem.groups or problem.batch
    if max(problem.batch * m * max(n, k), copies * n * k) > 2**48:  # keeps counts of blocks within 64 bits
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
