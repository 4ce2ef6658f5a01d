"""A change to the model shows as a diff of best_tilings.txt. To rewrite that: `python -m` this module."""

from pathlib import Path

from tilewright.analytical.catalogue import Catalogue
from tilewright.analytical.matmul.operator import MATMUL

SNAPSHOT = Path(__file__).with_name("best_tilings.txt")
SHAPES = ("1x7168x2048", "64x4096x7168", "300x2112x7168", "2048x5760x2880", "8192x8192x8192")
SETTINGS = [(chip, kernel) for chip in ("950PR", "910B2") for kernel in ("basic", "api", "tiles")]


def best_tilings():
    lines = [" ".join(("chip", "kernel", "shape", "simulated_us", *MATMUL.parameters.names))]
    for chip, kernel in SETTINGS:
        for shape in SHAPES:
            task = MATMUL.task({**MATMUL.parse_shape(shape), "chip": chip, "kernel": kernel}, Catalogue())
            best = task.model().prune(0.02, 1)
            lines.append(" ".join((chip, kernel, shape, f"{best.times_us[0]:.1f}", *map(str, best.rows[0]))))
    return lines


def test_the_best_tilings_are_the_committed_ones():
    assert best_tilings() == SNAPSHOT.read_text().splitlines()


if __name__ == "__main__":
    SNAPSHOT.write_text("\n".join(best_tilings()) + "\n")
