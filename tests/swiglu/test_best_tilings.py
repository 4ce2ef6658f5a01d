"""A change to the model shows as a diff of best_tilings.txt. To rewrite that: `python -m` this module."""

from pathlib import Path

from tests.support.swiglu_tasks import swiglu
from tilewright.analytical.swiglu.operator import SWIGLU

SNAPSHOT = Path(__file__).with_name("best_tilings.txt")
PROBLEMS = [
    ("60x718", {}),
    ("512x2048", {"dtype": "bf16"}),
    ("32768x256", {}),
    ("4096x8192", {"smooth": 1}),
    ("128x28672", {"dtype": "bf16"}),
    ("2048x28672", {"quant_mode": "static"}),
    ("128x4096", {"groups": 32, "smooth": 1}),
    ("4096x4096", {"groups": 32, "smooth": 1}),
    ("1024x1536", {"group_index": "900,0,100,24"}),
    ("64x5760", {"groups": 16, "swiglu_mode": 1, "bias": 1}),
]
ONLY_950 = [
    ("4096x4096", {"dst_type": "fp4_e2m1"}),
    ("2048x1024", {"row_shape": "4x512", "activate_dim": 1}),
]


def best_tilings():
    lines = [
        " ".join(("chip", "shape", "fields", "default_us", "simulated_us", *SWIGLU.all_parameters.names))
    ]
    for chip, problems in (("950PR", PROBLEMS + ONLY_950), ("910B2", PROBLEMS)):
        for shape, fields in problems:
            model = swiglu(shape, chip=chip, **fields).model()
            best = model.prune(0, 1)
            settings = ";".join(f"{name}={value}" for name, value in fields.items()) or "-"
            times = f"{model.simulate(model.baseline()).task_us:.1f} {best.times_us[0]:.1f}"
            lines.append(" ".join((chip, shape, settings, times, *map(str, best.rows[0]))))
    return lines


def test_the_best_tilings_are_the_committed_ones():
    assert best_tilings() == SNAPSHOT.read_text().splitlines()


if __name__ == "__main__":
    SNAPSHOT.write_text("\n".join(best_tilings()) + "\n")
