"""The fitted constants of the serving model: priors and physical bounds. See `docs/serving-model.md`.

They are shares of a chip's peaks, cycles or the host's microseconds, so one set serves every chip.
The fitted values are in `calibration.json`.
"""

import json
from functools import cache
from pathlib import Path

from tilewright.analytical.chips import Calibration, Chip
from tilewright.analytical.operator import Constant

SERVING = "serving"
"""The name of this model among a chip's calibrations."""
CALIBRATION_FILE = Path(__file__).with_name("calibration.json")

ENGINES = ("vllm", "sglang", "mindie", "recipes")
BALANCED_ENGINE = "recipes"
"""The vendor's offline loop, which forces every expert to get the same number of tokens."""

_COMMON = {
    "attention_start_us": Constant(25, 5, 80),
    "attention_cube_efficiency": Constant(0.8, 0.5, 1.0),
    "attention_hbm_efficiency": Constant(0.8, 0.5, 1.0),
    "attention_tail": Constant(4, 1, 24),
    "softmax_cycles": Constant(0.09, 0.03, 0.25),
    "query_cycles": Constant(200, 50, 500),
    "index_cycles": Constant(0.02, 0.005, 0.1),
    "gather_efficiency": Constant(0.5, 0.15, 1.0),
    "linear_cube_efficiency": Constant(0.02, 0.003, 0.2),
    "linear_hbm_efficiency": Constant(0.4, 0.1, 1.0),
    "vector_start_us": Constant(4, 2, 8),
    "vector_hbm_efficiency": Constant(0.9, 0.5, 1.0),
    "widening_cycles": Constant(0.01, 0.001, 0.06),
    "uneven_groups_share": Constant(0.4, 0.05, 1.5),
    "expert_skew": Constant(1, 0.3, 3),
    "attention_skew": Constant(1, 0.3, 3),
    "mesh_efficiency": Constant(0.7, 0.3, 1.0),
    "switch_efficiency": Constant(0.6, 0.3, 1.0),
    "all_reduce_starts": Constant(2, 1, 6),
    "all_to_all_starts": Constant(4, 1.5, 10),
    "eager_launch_us": Constant(50, 15, 200),
    "draft_share": Constant(1, 0.3, 3),
    "pause_share": Constant(0.8, 0.5, 1.0),
}
PER_ENGINE = {
    "step_us": Constant(1500, 100, 10_000),
    "sequence_us": Constant(20, 2, 200),
    "gap_us": Constant(1.5, 0.1, 10),
    "exposed_share": Constant(0.9, 0.4, 1.0),
    "idle_share": Constant(0.03, 0.002, 0.25),
}
SLOWDOWNS = {"prefill_slowdown": Constant(1, 0.25, 4), "decode_slowdown": Constant(1, 0.25, 4)}
"""What is particular to a team's own servers. They are 1 unless `calibrate` was given that team's runs."""

CONSTANTS = _COMMON | {
    f"{engine}.{name}": each for engine in ENGINES for name, each in (PER_ENGINE | SLOWDOWNS).items()
}


@cache
def shipped_calibration() -> Calibration:
    return Calibration(**json.loads(CALIBRATION_FILE.read_text(encoding="utf-8")))


def serving_calibration(chip: Chip) -> Calibration:
    """Return the chip profile's own fit, over the shipped one."""
    shipped, own = shipped_calibration(), chip.calibrations.get(SERVING)
    return (
        Calibration({**shipped.constants, **own.constants}, {**shipped.bands, **own.bands})
        if own
        else shipped
    )
