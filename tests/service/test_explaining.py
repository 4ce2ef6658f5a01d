"""`explain` takes any tiling that the user spells out, even one that no lookup would serve."""

from tests.support.matmul_tasks import matmul
from tests.support.results import measured
from tilewright.analytical.evidence import Measurement, Outcome


def test_explain_says_so_when_the_tiling_that_it_is_given_has_failed(store, cli):
    task = matmul(128, 7168, 2048)
    tiling = task.model().estimate().tiling
    arguments = ["explain", task.shape, *(f"--set={name}={value}" for name, value in tiling.items())]
    assert "not served" not in cli(*arguments).out
    store.add_measurement(task, measured(), Measurement(tiling, Outcome.WRONG, reason="core 3"))
    assert "this tiling is not served: it gave a wrong output" in cli(*arguments).out
