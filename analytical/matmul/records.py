"""The records that the compiled matmul model works on. The classes only declare their fields."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from operator import attrgetter
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from tilewright.analytical.chips import Chip
from tilewright.analytical.compiler import with_attributes
from tilewright.analytical.dtypes import DTYPES
from tilewright.analytical.jit import jit, record_dtype
from tilewright.analytical.matmul.operator import MATMUL
from tilewright.analytical.matmul.problem import Matmul, default_output

BASIC, API, TILES, STOCK = range(4)
_KERNELS = {"basic": BASIC, "api": API, "api-norm": API, "tiles": TILES, "stock": STOCK}

FRACTAL = 16
"""Rows and columns of the Cube's unit of work."""

GROUP_KINDS = 16
"""The most sizes of group that a workload tells apart."""

SECTOR_BYTES = 256
"""Rows that start on a multiple of this are copied at the full rate, even where lines are longer."""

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
    rows: int
    """The rows of A in all batch entries or groups."""
    groups: int
    """The groups of a grouped matmul, or 0. `batch` counts those that have rows."""
    group_kinds: int
    """If the groups are uneven, how many sizes `group_rows` lists. `M` is then the largest."""
    bits: int
    b_bits: int
    """The width of B in GM. It is widened to `bits` on its way to the Cube."""
    mx: int
    element_bytes: float
    b_element_bytes: float
    input_bytes: float
    """These three include MX scales."""
    dequantises: int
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
    staggers_k: int
    """1 if the kernel has a policy in which the cores start a block at different places along K."""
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
    sector_bytes: int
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
    dequant_start_cycles: float
    convert_start_cycles: float
    stock_start_cycles: float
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
    straddle_cycles: float
    l2_kept_share: float
    load_start_cycles: float
    l1_contention: float
    transpose_slowdown: float
    mmad_issue_cycles: float
    mmad_latency_cycles: float
    store_start_cycles: float
    core_store_bytes_per_cycle: float
    store_sector_slowdown: float
    l2_spill_range: float
    pitch_cycles_per_byte: float
    hbm_straddle_lines: float
    conflict_slowdown: float
    store_read_share: float
    atomic_slowdown: float
    atomic_straddle_cycles: float
    issue_ahead_steps: float
    loop_step_cycles: float
    loop_copy_cycles: float
    loop_block_cycles: float
    convert_bytes_per_cycle: float
    vector_bytes_per_cycle: float
    vector_copy_cycles: float
    sync_cycles: float
    dequant_slowdown: float

    if TYPE_CHECKING:  # these two are arrays, which `WORKLOAD` adds to the record
        group_rows: NDArray[np.int32]
        group_counts: NDArray[np.int32]


TILING = record_dtype(Tiling)
_GROUPS = [(name, np.int32, GROUP_KINDS) for name in ("group_rows", "group_counts")]
WORKLOAD = np.dtype([*record_dtype(Workload).descr, *_GROUPS], align=True)

CHIP_FIELDS = slice(list(Workload.__annotations__).index("cores"), len(Workload.__annotations__))
"""The 8-byte words of a `Workload` that the chip and the constants decide."""

_SETTINGS = ("chip", "kernel", "dtype", "b_dtype", "out_dtype", "a_layout", "b_layout", "bias", "l2")
"""The fields of a problem that a `Workload` takes beside its sizes."""
_settings = attrgetter(*_SETTINGS)

Tilings = NDArray[Any]
"""An array of `Tiling` records."""


def named(record: Any) -> Any:
    """Return a record's fields as attributes, which they are only in compiled code."""
    return SimpleNamespace(**dict(zip(record.dtype.names, record.item(), strict=True)))


@jit
def as_tuple(t: Tiling) -> tuple[int, ...]:
    """Return the fields of a tiling, in their order."""
    geometry = t.cores, t.singleCoreM, t.singleCoreN, t.singleCoreK, t.baseM, t.baseN
    copies = t.baseK, t.stepKa, t.stepKb, t.scaleFactorKa, t.scaleFactorKb
    buffering = t.l1Buffers, t.l0Buffers, t.l0cBuffers, t.unitFlag, t.tailSplit
    return geometry + copies + buffering


def as_records(rows: NDArray[np.int64]) -> Tilings:
    return np.ascontiguousarray(rows, dtype=np.int64).view(TILING).reshape(-1)


def as_rows(tilings: Tilings) -> NDArray[np.int64]:
    return tilings.view(np.int64).reshape(-1, len(MATMUL.parameters.names))


def chip_record(chip: Chip, constants: Mapping[str, float]) -> NDArray[np.void]:
    """Return an array of one `Workload`, with the chip's fields filled in and the problem's at 0."""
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
        # A core's rate from HBM is bound by the memory's latency, which does not follow the core's clock.
        "core_hbm_bytes_per_cycle": constants["core_hbm_gb_per_s"] * 1e3 / chip.mhz,
        "core_hbm_nz_bytes_per_cycle": constants["core_hbm_nz_gb_per_s"] * 1e3 / chip.mhz,
        "store_rate": l2_rate * constants["store_efficiency"],
        "sector_bytes": min(chip.line_bytes, SECTOR_BYTES),
        **{f"{name[:-3]}_cycles": us * chip.mhz for name, us in constants.items() if name.endswith("_us")},
    }
    return np.array([tuple(values.get(name, 0) for name in WORKLOAD.names or ())], WORKLOAD)


@lru_cache(maxsize=64)
def _chip_record(chip: Chip) -> NDArray[np.void]:
    return chip_record(chip, MATMUL.calibration(chip).constants)


@jit
def _input_bytes(batch: int, m: int, n: int, k: int, a_bytes: float, b_bytes: float) -> float:
    return batch * k * (m * a_bytes + n * b_bytes)


@jit
def set_shape(w: Workload, m: int, n: int, k: int) -> None:
    """Give the workload of a problem without groups another shape."""
    w.M, w.matrix_m, w.N, w.K, w.rows = m, m, n, k, w.batch * m
    w.input_bytes = _input_bytes(w.batch, m, n, k, w.element_bytes, w.b_element_bytes)


@lru_cache(maxsize=256)
def _kind_record(*settings: Any) -> bytes:
    """Return the bytes of the `Workload` of the problems that have these fields, with no shape."""
    problem = SimpleNamespace(**dict(zip(_SETTINGS, settings, strict=True)))
    dtype = DTYPES[problem.dtype]
    a_km, b_nk = problem.a_layout == "km", problem.b_layout == "nk"
    c0 = 256 // dtype.bits  # elements in the 32 bytes that L1 is addressed in
    catlass, traits = problem.kernel == "tiles", problem.chip.traits
    whole_c0 = catlass and traits.catlass_needs_whole_c0
    b_dtype = DTYPES[problem.b_dtype or problem.dtype]
    values = {
        "kernel": _KERNELS[problem.kernel],
        "bits": dtype.bits,
        "b_bits": b_dtype.bits,
        "mx": dtype.mx,
        "element_bytes": dtype.element_bytes,
        "b_element_bytes": b_dtype.element_bytes,
        "dequantises": problem.dtype == "int8" and problem.out_dtype != "int32",
        "out_bytes": DTYPES[problem.out_dtype].bits // 8,
        "a_km": a_km,
        "b_kn": problem.b_layout == "kn",
        "b_nz": problem.b_layout == "nz",
        "bias": problem.bias,
        "warm": problem.l2 == "warm",
        "other_output": problem.out_dtype != default_output(problem.dtype),
        "staggers_k": catlass and traits.catlass_staggers_k,
        "no_unit_flag": catlass and problem.dtype == "int8" and not traits.catlass_has_int8_unit_flag,
        "unit_m": max(FRACTAL, c0) if a_km or whole_c0 else FRACTAL,
        "unit_n": FRACTAL if b_nk and not whole_c0 else max(FRACTAL, c0),
        "unit_k": 64 if dtype.mx else c0 if b_nk and not a_km else max(FRACTAL, c0),
        "cube_k": problem.chip.macs_per_cycle[problem.dtype] // FRACTAL**2,
    }
    record = _chip_record(problem.chip).copy()
    for name, value in values.items():
        record[name] = value
    return record.tobytes()


def workload(problem: Matmul) -> Any:
    """Return the `Workload` record of a problem."""
    # Copying the bytes is ten times quicker than copying field by field.
    w = np.frombuffer(bytearray(_kind_record(*_settings(problem))), WORKLOAD)[0]
    batch = sum(map(bool, problem.group_rows)) or min(problem.groups or 0, problem.M) or problem.batch
    m, n, k = -(-problem.rows // batch), problem.N, problem.K
    w["M"], w["N"], w["K"], w["matrix_m"], w["batch"], w["rows"] = m, n, k, problem.M, batch, batch * m
    w["groups"] = problem.groups or 0
    w["input_bytes"] = _input_bytes(batch, m, n, k, float(w["element_bytes"]), float(w["b_element_bytes"]))
    return w


@jit
def clear_groups(w: Workload) -> None:
    w.group_kinds = w.batch = w.rows = w.M = 0


@jit
def add_groups(w: Workload, count: int, rows: int) -> None:
    """Add so many groups, each of so many rows, to a workload of uneven groups."""
    w.group_counts[w.group_kinds], w.group_rows[w.group_kinds] = count, rows
    w.group_kinds, w.batch, w.rows, w.M = (
        w.group_kinds + 1,
        w.batch + count,
        w.rows + count * rows,
        max(w.M, rows),
    )
    w.input_bytes = w.K * (w.rows * w.element_bytes + w.batch * w.N * w.b_element_bytes)


def uneven_workload(problem: Matmul, group_rows: Sequence[int] | NDArray[Any]) -> Any:
    """Return the `Workload` of a grouped problem whose groups have these numbers of rows.

    It can be timed, but not searched. Groups that fill as many fractals count as one size; if that leaves
    too many sizes, so do groups of a similar size.
    """
    rows = np.array([each for each in group_rows if each > 0], np.int64)
    fractals = -(-rows // FRACTAL)
    sizes, kinds = np.unique(fractals, return_inverse=True)
    if len(sizes) > GROUP_KINDS:
        edges = np.geomspace(sizes[0], sizes[-1] + 1, GROUP_KINDS + 1)
        _, kinds = np.unique(np.digitize(fractals, edges[1:-1]), return_inverse=True)
    counts, record = np.bincount(kinds), np.array([workload(problem)], WORKLOAD)
    w = with_attributes(record)[0]
    clear_groups(w)
    for count, total in zip(counts, np.bincount(kinds, rows), strict=True):
        add_groups(w, count, -(-total // count))
    return record[0]
