"""The fitted constants of the matmul model: priors and physical bounds. `docs/model.md` explains each.

Priors come from the vendor's figures and micro-benchmarks (asc-devkit's data_copy sample and instruction
tables, msopmodeling's transfer curves, and the copy rates by alignment in catlass's kernel selector); the
fitted values are in `calibration.json`.
"""

from tilewright.analytical.operator import Constant, by_family

_TABLE = {
    # name: (950, 910)
    "launch_us": (Constant(1.2, 0.5, 3.0), Constant(1.0, 0.5, 1.5)),
    "core_launch_cycles": (Constant(40, 10, 100), Constant(70, 10, 120)),
    "step_cycles": (Constant(100, 60, 250), Constant(100, 60, 300)),
    "issue_ahead_steps": (Constant(8, 2, 32), Constant(8, 2, 32)),
    "copy_start_cycles": (Constant(100, 20, 300), Constant(25, 10, 150)),
    "copy_latency_cycles": (Constant(350, 100, 800), Constant(150, 40, 500)),
    "miss_latency_cycles": (Constant(250, 50, 1200), Constant(250, 50, 1200)),
    "row_cycles": (Constant(1.3, 0.6, 2.5), Constant(2.6, 1.0, 4.5)),
    "scale_row_cycles": (Constant(1.0, 0.5, 2.5), Constant(1.0, 0.5, 2.5)),
    "row_serial_share": (Constant(0.1, 0.01, 1.0), Constant(0.7, 0.1, 1.0)),
    "queue_share": (Constant(0.1, 0.02, 0.5), Constant(0.1, 0.02, 0.5)),
    "writeback_share": (Constant(0.1, 0.02, 0.6), Constant(0.2, 0.02, 1.0)),
    "core_l2_bytes_per_cycle": (Constant(100, 84, 128), Constant(140, 90, 160)),
    "l2_efficiency": (Constant(1.0, 0.75, 1.1), Constant(0.85, 0.6, 1.0)),
    "hbm_efficiency": (Constant(0.95, 0.8, 1.0), Constant(0.98, 0.8, 1.0)),
    "hbm_ceiling_tb_per_s": (Constant(3.6, 2.5, 4.3), Constant(1.45, 1.2, 1.8)),
    "hbm_row_bytes": (Constant(50, 10, 120), Constant(60, 10, 160)),
    "core_hbm_gb_per_s": (Constant(115, 58, 165), Constant(83, 55, 148)),
    "core_hbm_nz_gb_per_s": (Constant(149, 82, 165), Constant(130, 92, 185)),
    "straddle_cycles": (Constant(1.3, 0.3, 4.0), Constant(3.5, 1.5, 7.0)),
    "pitch_cycles_per_byte": (Constant(0.004, 0.0005, 0.03), Constant(0.015, 0.005, 0.022)),
    "hbm_straddle_lines": (Constant(0.3, 0.05, 1.5), Constant(0.9, 0.2, 1.5)),
    "conflict_slowdown": (Constant(0.1, 0.01, 2.0), Constant(0.6, 0.04, 4.0)),
    "l2_kept_share": (Constant(0.7, 0.4, 1.0), Constant(0.6, 0.3, 1.0)),
    "l2_spill_range": (Constant(1.0, 0.3, 2.0), Constant(1.0, 0.3, 2.0)),
    "load_start_cycles": (Constant(28, 20, 60), Constant(48, 28, 60)),
    "l1_contention": (Constant(1.18, 1.0, 1.4), Constant(1.17, 1.0, 1.4)),
    "transpose_slowdown": (Constant(2.0, 1.0, 3.0), Constant(1.1, 1.0, 3.0)),
    "event_cycles": (Constant(40, 5, 150), Constant(40, 5, 150)),
    "mmad_issue_cycles": (Constant(5, 1, 25), Constant(9, 1, 25)),
    "mmad_latency_cycles": (Constant(88, 60, 120), Constant(52, 40, 80)),
    "store_start_cycles": (Constant(150, 20, 600), Constant(150, 20, 600)),
    "core_store_bytes_per_cycle": (Constant(120, 64, 130), Constant(100, 50, 130)),
    "drift_share": (Constant(0.04, 0.01, 0.2), Constant(0.04, 0.01, 0.2)),
    "store_efficiency": (Constant(0.88, 0.5, 1.0), Constant(0.67, 0.4, 1.0)),
    "store_sector_slowdown": (Constant(3.0, 0.5, 10.0), Constant(3.0, 0.5, 10.0)),
    "store_read_share": (Constant(0.05, 0.01, 1.0), Constant(0.25, 0.01, 1.0)),
    "reduce_start_us": (Constant(1.5, 0.5, 5.0), Constant(3.0, 0.5, 8.0)),
    "library_slowdown": (Constant(1.08, 1.0, 1.5), Constant(1.04, 1.0, 1.5)),
    "dequant_slowdown": (Constant(1.05, 1.0, 2.0), Constant(1.2, 1.0, 2.0)),
    "dequant_start_us": (Constant(0.2, 0.01, 8.0), Constant(4.0, 0.01, 8.0)),
}

_STOCK = {
    # Only MatMulV3 on the 910 has these.
    "stock_start_us": Constant(2.0, 0.5, 8.0),
    "loop_step_cycles": Constant(150, 60, 300),
    "loop_copy_cycles": Constant(200, 20, 800),
    "loop_block_cycles": Constant(400, 50, 1000),
    "atomic_slowdown": Constant(1.0, 0.1, 5.0),
    "atomic_straddle_cycles": Constant(0.5, 0.02, 4.0),
    "convert_start_us": Constant(4.0, 0.5, 20.0),
    "convert_bytes_per_cycle": Constant(12, 4, 60),
    "vector_bytes_per_cycle": Constant(40, 8, 128),
    "vector_copy_cycles": Constant(500, 50, 2000),
    "sync_cycles": Constant(2000, 300, 10000),
}

CONSTANTS = by_family(_TABLE)
CONSTANTS["910"] |= _STOCK
