"""The records that the compiled matmul model works on. The classes only declare their fields."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.analytical.chips import Chip
from tilewright.analytical.dtypes import DTYPES
from tilewright.analytical.jit import record_dtype
from tilewright.analytical.matmul.operator import MATMUL
from tilewright.analytical.matmul.problem import Matmul, default_output

BASIC, API, TILES = range(3)
_KERNELS = {"basic": BASIC, "api": API, "api-norm": API, "tiles": TILES}

FRACTAL = 16
"""Rows and columns of the Cube's unit of work."""

FREE = -1
"""In a `Tiling` of pins: a field that the search may choose."""


class Tiling:
    cores: int
    singleCoreM: int
    singleCoreN: int
    singleCoreK: int
    baseM: int
    baseN: int
    baseK: int
    stepKa: int
    stepKb: int
    scaleFactorKa: int
    scaleFactorKb: int
    l1Buffers: int
    l0Buffers: int
    l0cBuffers: int
    unitFlag: int
    tailSplit: int


class Workload:
    """A problem on a chip. Times are cycles and rates are bytes per cycle."""

    kernel: int
    M: int
    """Rows of one batch entry or, with groups, of one expert's even share."""
    N: int
    K: int
    matrix_m: int
    """The M that the user gave."""
    batch: int
    bits: int
    mx: int
    element_bytes: float
    """MX scales included."""
    out_bytes: int
    a_km: int
    b_kn: int
    b_nz: int
    bias: int
    warm: int
    other_output: int
    """1 if the output is not of the default type."""
    no_unit_flag: int
    """1 if the kernel forbids UnitFlag for these inputs."""
    no_fixes: int
    """1 confines the search to tilings that the kernel's source runs unchanged."""
    unit_m: int
    unit_n: int
    unit_k: int
    """What baseM, baseN and baseK must be multiples of."""
    cube_k: int
    """K that the Cube covers per cycle."""

    cores: int
    mhz: float
    l1_bytes: int
    l0a_bytes: int
    l0b_bytes: int
    l0c_bytes: int
    l0_scale_bytes: int
    bias_bytes: int
    l2_bytes: float
    line_bytes: int
    max_pitch: int
    l0a_bytes_per_cycle: float
    l0b_bytes_per_cycle: float

    # From the fitted constants. The three rates are the whole chip's.
    l2_rate: float
    hbm_rate: float
    store_rate: float
    launch_cycles: float
    core_launch_cycles: float
    reduce_start_cycles: float
    step_cycles: float
    copy_start_cycles: float
    copy_latency_cycles: float
    miss_latency_cycles: float
    row_cycles: float
    scale_row_cycles: float
    drift_share: float
    event_cycles: float
    row_serial_share: float
    queue_share: float
    writeback_share: float
    core_l2_bytes_per_cycle: float
    hbm_row_bytes: float
    core_hbm_bytes_per_cycle: float
    core_hbm_nz_bytes_per_cycle: float
    straddle_cycles_per_byte: float
    l2_kept_share: float
    load_start_cycles: float
    l1_contention: float
    transpose_slowdown: float
    mmad_issue_cycles: float
    mmad_latency_cycles: float
    store_start_cycles: float
    core_store_bytes_per_cycle: float
    store_straddle_slowdown: float


TILING = record_dtype(Tiling)
WORKLOAD = record_dtype(Workload)

Tilings = NDArray[Any]
"""An array of `Tiling` records."""


def as_records(rows: NDArray[np.int64]) -> Tilings:
    return np.ascontiguousarray(rows, dtype=np.int64).view(TILING).reshape(-1)


def as_rows(tilings: Tilings) -> NDArray[np.int64]:
    return tilings.view(np.int64).reshape(-1, len(MATMUL.parameters.names))


@lru_cache(maxsize=64)
def _chip_record(chip: Chip) -> NDArray[np.void]:
    constants = MATMUL.calibration(chip).constants
    l2_rate = chip.l2_bytes_per_cycle * chip.cube_cores
    hbm_tb_per_s = min(chip.hbm_tb_per_s * constants["hbm_efficiency"], constants["hbm_ceiling_tb_per_s"])
    values = {
        **vars(chip),
        **constants,
        "cores": chip.cube_cores,
        "l2_bytes": chip.l2_mib * 2**20,
        "max_pitch": 2**chip.traits.row_pitch_bits - 1,
        "l2_rate": l2_rate * constants["l2_efficiency"],
        "hbm_rate": hbm_tb_per_s * 1e6 / chip.mhz,
        "store_rate": l2_rate * constants["store_efficiency"],
        "launch_cycles": constants["launch_us"] * chip.mhz,
        "reduce_start_cycles": constants["reduce_start_us"] * chip.mhz,
    }
    return np.array([tuple(values.get(name, 0) for name in WORKLOAD.names or ())], WORKLOAD)


def workload(problem: Matmul) -> Any:
    """Return the `Workload` record of a problem."""
    dtype = DTYPES[problem.dtype]
    batch = min(problem.groups, problem.M) if problem.groups else problem.batch
    a_km, b_nk = problem.a_layout == "km", problem.b_layout == "nk"
    c0 = 256 // dtype.bits  # elements in the 32 bytes that L1 is addressed in
    catlass, traits = problem.kernel == "tiles", problem.chip.traits
    whole_c0 = catlass and traits.catlass_needs_whole_c0
    values = {
        "kernel": _KERNELS[problem.kernel],
        "M": -(-problem.M // batch) if problem.groups else problem.M,
        "N": problem.N,
        "K": problem.K,
        "matrix_m": problem.M,
        "batch": batch,
        "bits": dtype.bits,
        "mx": dtype.mx,
        "element_bytes": dtype.element_bytes,
        "out_bytes": DTYPES[problem.out_dtype].bits // 8,
        "a_km": a_km,
        "b_kn": problem.b_layout == "kn",
        "b_nz": problem.b_layout == "nz",
        "bias": problem.bias,
        "warm": problem.l2 == "warm",
        "other_output": problem.out_dtype != default_output(problem.dtype),
        "no_unit_flag": catlass and problem.dtype == "int8" and not traits.catlass_has_int8_unit_flag,
        "unit_m": max(FRACTAL, c0) if a_km or whole_c0 else FRACTAL,
        "unit_n": FRACTAL if b_nk and not whole_c0 else max(FRACTAL, c0),
        "unit_k": 64 if dtype.mx else c0 if b_nk and not a_km else max(FRACTAL, c0),
        "cube_k": problem.chip.macs_per_cycle[problem.dtype] // FRACTAL**2,
    }
    # Copying the bytes is ten times quicker than copying field by field.
    record = _chip_record(problem.chip).view(np.int64).copy().view(WORKLOAD)[0]
    for name, value in values.items():
        record[name] = value
    return record
