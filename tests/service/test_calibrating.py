"""Keeping a fit as a chip profile."""

from dataclasses import replace
from types import SimpleNamespace

from tests.support.matmul_tasks import matmul
from tilewright.service.calibrating import profile_names, save_profiles


def test_runs_under_a_chip_and_under_its_profile_make_one_new_profile(workspace):
    task = matmul(128, 7168, 2048)
    chip = task.problem.chip
    chips = [chip, replace(chip, name=f"{chip.name}-calibrated")]
    names = profile_names(chips, None)
    fit = SimpleNamespace(
        is_better=True, chips=chips, op="matmul", calibration=task.operator.calibration(chip)
    )
    assert [each.name for each in save_profiles(workspace, [fit], names)] == [chips[1].name]
