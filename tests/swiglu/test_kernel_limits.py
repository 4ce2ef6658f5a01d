"""Limits that come from the vendor's kernels rather than from its documents."""

import pytest

from tests.support.swiglu_tasks import swiglu
from tilewright.analytical.errors import NoTilingError
from tilewright.tuner.operators.swiglu.export import snippet


def tile(cores, rows, cols, by_group=0):
    return {"cores": cores, "UbFactorDimx": rows, "UbFactorDimy": cols, "isSpecialCoreCut": by_group}


@pytest.mark.parametrize(("cols", "fewest"), [(128, 4), (256, 2), (384, 2), (512, 1)])
def test_a_grouped_tile_on_a2_has_room_to_broadcast_its_scales(cols, fewest):
    model = swiglu(f"3x{cols}", chip="910B2", groups=8).model()
    assert model.prune(10.0, 1000).rows[:, 1].min() >= fewest
    assert min(each["UbFactorDimx"] for each in (model.estimate().tiling, model.baseline())) >= fewest
    assert not model.violations(tile(3, fewest, cols // 2))
    if fewest > 1:
        (broken,) = model.violations(tile(3, fewest - 1, cols // 2))
        assert f"at least {fewest}" in broken.message


@pytest.mark.parametrize("cols", [64, 192, 448])
def test_narrow_grouped_rows_that_no_tile_suits_have_only_static_tilings(cols):
    with pytest.raises(NoTilingError, match="wrong scales"):
        swiglu(f"64x{cols}", chip="910B2", groups=4).model().estimate()
    assert swiglu(f"64x{cols}", chip="910B2", groups=4, quant_mode="static").model().estimate()


def test_a_scalar_quant_scale_has_no_tiling_off_the_last_axis():
    fields = {"row_shape": "1x8", "activate_dim": 1, "quant_mode": "static", "quant_scale": "scalar"}
    with pytest.raises(NoTilingError, match="quant_scale=vector"):
        swiglu("8x1536", **fields).model().estimate()


def test_a_cores_activation_scales_take_room_besides_its_output_scales():
    # One core's 20,000 output scales take 80 KB, which fit beside the tile once but not twice.
    tiling = tile(1, 1, 2048)
    assert not swiglu("20000x4096", chip="910B2", activation_scale=False).model().violations(tiling)
    assert [each.rule for each in swiglu("20000x4096", chip="910B2").model().violations(tiling)] == ["ub"]


def test_an_export_takes_the_workspace_and_the_key_only_if_it_changes_them():
    def export(cols):
        return "\n".join(snippet(swiglu("64x2048", chip="910B2"), tile(8, 1, cols)))

    assert "SetTunedTiling(TilingData& data)" in export(1024)
    assert "(TilingData& data, uint64_t& tilingKey, size_t& workspaceBytes)" in export(512)
    assert f"workspaceBytes += {8 * 1024 * 4};" in export(512)
