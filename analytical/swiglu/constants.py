"""The fitted constants of the swiglu model: priors and physical bounds. `docs/swiglu.md` explains each.

Priors come from the vendor's micro-benchmarks (asc-devkit's data_copy and add samples, msopmodeling's
transfer curves); the fitted values are in `calibration.json`.
"""

from tilewright.analytical.operator import Constant, by_family

_TABLE = {
    # name: (950, 910)
    "launch_us": (Constant(2.0, 0.8, 5.0), Constant(2.0, 0.8, 5.0)),
    "core_launch_cycles": (Constant(30, 10, 100), Constant(120, 30, 350)),
    "count_read_cycles": (Constant(30, 10, 100), Constant(30, 10, 100)),
    "copy_start_cycles": (Constant(39, 25, 60), Constant(20, 15, 40)),
    "burst_cycles": (Constant(1.3, 0.6, 4.0), Constant(2.6, 1.0, 8.0)),
    "copy_latency_cycles": (Constant(350, 150, 700), Constant(200, 80, 500)),
    "miss_latency_cycles": (Constant(300, 100, 800), Constant(250, 80, 700)),
    "unaligned_latency_cycles": (Constant(100, 10, 1500), Constant(300, 10, 1500)),
    "core_hbm_bytes_per_cycle": (Constant(80, 50, 100), Constant(75, 45, 100)),
    "core_l2_bytes_per_cycle": (Constant(100, 80, 128), Constant(130, 90, 160)),
    "core_store_bytes_per_cycle": (Constant(80, 40, 128), Constant(90, 50, 128)),
    "hbm_efficiency": (Constant(0.95, 0.8, 1.0), Constant(0.86, 0.7, 1.0)),
    "writeback_share": (Constant(0.3, 0.05, 1.0), Constant(0.3, 0.05, 1.0)),
    "lockstep_share": (Constant(0.6, 0.25, 1.0), Constant(0.6, 0.25, 1.0)),
    "pass_cycles": (Constant(1.0, 0.5, 2.2), Constant(1.3, 1.0, 2.2)),
    "slow_pass_cycles": (Constant(5, 2, 12), Constant(3, 2, 8)),
    "reduce_pass_cycles": (Constant(1.0, 0.5, 2.2), Constant(7, 2, 14)),
    "vector_start_cycles": (Constant(34, 20, 100), Constant(22, 14, 35)),
    "column_loop_cycles": (Constant(4, 1, 16), Constant(4, 1, 16)),
    "row_max_cycles": (Constant(10, 3, 40), Constant(180, 60, 400)),
}

CONSTANTS = by_family(_TABLE)
