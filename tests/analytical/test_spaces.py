"""What every operator's space promises."""

import numpy as np
import pytest

from tests.support.toy import CONVOLUTION, SIZES
from tilewright.analytical.catalogue import Catalogue
from tilewright.analytical.chips import Calibration

CATALOGUE = Catalogue(operators=[CONVOLUTION])
MATMUL = {"M": 300, "N": 1024, "K": 2048}


@pytest.mark.parametrize(
    ("values", "pins"),
    [
        (MATMUL, {}),
        (MATMUL | {"kernel": "api", "chip": "910B4"}, {"baseM": 64}),
        (MATMUL | {"kernel": "tiles", "dtype": "int8"}, {}),
        ({"rows": 512, "cols": 4096, "groups": 64}, {}),
        ({"rows": 64, "cols": 16384, "chip": "910B2"}, {"cores": 8}),
        (dict.fromkeys(SIZES, 12), {"order": "cols"}),
    ],
)
def test_samples_are_distinct_and_legal_and_the_mask_agrees_with_the_rules(values, pins):
    task, rng = CATALOGUE.task(values, pins), np.random.default_rng(0)
    space, parameters = task.space(), task.parameters
    rows = space.sample(50, rng)
    assert len(np.unique(rows, axis=0)) == len(rows) == (6 if task.operator is CONVOLUTION else 50)
    assert space.legal(rows).all()
    for row in rows.tolist():
        tiling = parameters.tiling(row)
        assert (parameters.row(tiling), tiling | pins, space.violations(tiling)) == (tuple(row), tiling, [])
    mixed = rng.permuted(rows, axis=0)
    for row in mixed[space.legal(mixed)]:
        assert not space.violations(parameters.tiling(row))


def test_a_calibration_that_lacks_a_constant_takes_the_shipped_value():
    operator, chip = CATALOGUE.operator("matmul"), CATALOGUE.find("910B4")
    own = type(chip)(**vars(chip) | {"calibrations": {"matmul": Calibration({"launch_us": 2.5}, {})}})
    assert operator.calibration(own).constants == {**operator.calibration(chip).constants, "launch_us": 2.5}
