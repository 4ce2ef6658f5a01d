"""Dispatch tables, judged from outside: by `predict`, by the rules and by each shape's own search."""

import csv
from itertools import combinations, product

import numpy as np
import pytest

import tilewright
from tests.support.devices import SETTING
from tests.support.dispatch import ROWSUM, rowsum_us, served, tiling_at
from tests.support.model_configs import saved, sizes
from tests.support.profiles import linear, profile_text
from tilewright.analytical.catalogue import Catalogue
from tilewright.analytical.evidence import Measurement, Outcome
from tilewright.tuner.dispatch.choosing import Choice

SMALL = sizes("llama", 4096, 512, 1024, 2, 8, torch_dtype="bfloat16")


@pytest.fixture
def tw(sqlite_url):
    with tilewright.connect(sqlite_url) as client:
        yield client


def predicted(cli, tmp_path, table):
    """Return what `predict` says of each shape with its variant."""
    rows = [
        table["problem"] | dict(zip(table["sizes"], shape, strict=True)) | table["variants"][number]
        for shape, number in served(table).items()
    ]
    with (tmp_path / "rows.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list({name: 0 for row in rows for name in row}))
        writer.writeheader()
        writer.writerows(rows)
    return cli("predict", tmp_path / "rows.csv", "--json").json


@pytest.mark.parametrize(
    "arguments",
    [
        "1..700x1024x768 --kernel tiles",
        "1..500x1000x1000 --kernel api --chip 910B4 --bias",
        "1..300x512x8192 --kernel tiles --dtype int8 --allow split-k,tail-split,deep-l1",
        "1..400x256x8192 --kernel tiles --dtype bf16 --allow split-k",
        "1..100x128x8192 --kernel tiles --dtype bf16 --allow split-k --set cores=8",
        "1..450x512x512 --groups 8 --dtype bf16",
        "500..560x4096x7168 --groups 4 --dtype int8 --chip 910B2 --b-layout nz --allow split-k",
        "1..20x496..515x512 --kernel api --dtype fp16 --a-layout km",
        "1..450x4096 --op swiglu",
        "1..40x1024..16384:1024 --op swiglu",
        "1..40x1024..16384:1024 --op swiglu --chip 910B4 --dtype bf16",
        "1..200x2048 --op swiglu --chip 910B4 --groups 4",
    ],
)
def test_predict_finds_every_shape_legal_and_gives_the_tiling_that_the_table_runs(cli, tmp_path, arguments):
    table = cli("dispatch", *arguments.split(), "--variants", 4, "--json").json
    results = predicted(cli, tmp_path, table)
    assert len(table["variants"]) <= 4
    assert len(results) == table["shapes"]
    for shape, result in zip(served(table), results, strict=True):
        assert result["violations"] == []
        assert result["tiling"] == tiling_at(table, shape)


def test_the_table_has_the_documented_form_and_its_loss_is_the_real_one(cli, tmp_path):
    table = cli("dispatch", "1..1024x7168x2048", "--kernel", "tiles", "--variants", 8, "--json").json
    assert list(served(table)) == [(m,) for m in range(1, 1025)]
    assert {tuple(each) for each in table["ranges"]} == {("from", "to", "variant")}
    assert not {"cores", "singleCoreM", "singleCoreN"} & {name for each in table["variants"] for name in each}
    losses = [
        each["time_us"] / Catalogue().task(each["problem"], {}, ()).model().prune(0.0, 1).times_us[0] - 1
        for each in predicted(cli, tmp_path, table)[5::31]
    ]
    assert np.mean(losses) == pytest.approx(table["mean_loss"], abs=0.005)
    assert max(losses) < table["worst_loss"] + 0.01
    means = [each["mean_loss"] for each in table["by_variants"]]
    assert means[0] > 2 * means[7]


def own_best_us(problem, allow=()):
    return Catalogue().task(problem, {}, allow).model().prune(0.0, 1).times_us[0]


@pytest.mark.parametrize(
    ("op", "shapes", "options"),
    [
        ("matmul", "1..3000x7168x2048", {"groups": 8, "dtype": "bf16"}),
        ("matmul", "1..3000x1536x4096", {"groups": 128, "dtype": "bf16", "chip": "910B4", "variants": 1}),
        ("matmul", "1..48x64..4096:64x2048", {"kernel": "tiles"}),
        ("swiglu", "1..700x2048", {"groups": 16, "chip": "910B4", "variants": 2}),
    ],
)
def test_the_worst_loss_and_the_fragile_shapes_hold_at_every_shape(tw, op, shapes, options):
    table = tw.dispatch(op, shapes, **options).to_dict()
    losses, fragile = [], 0
    for shape in served(table):
        task = Catalogue().task(table["problem"] | dict(zip(table["sizes"], shape, strict=True)), {}, ())
        model, tiling = task.model(), tiling_at(table, shape)
        losses.append(model.simulate(tiling).task_us / model.estimate().time_us - 1)
        fragile += "groups" in options and not model.bears_skew(np.array([task.parameters.row(tiling)]))[0]
    assert max(losses) <= table["worst_loss"] + 1e-9
    assert fragile == table["fragile_shapes"]
    assert ("allow more variants" in table.get("caution", "")) == bool(fragile)
    assert not fragile or "variants" in options


def test_a_grouped_variant_keeps_its_cores_where_only_those_stand_up_to_skew(tw):
    table = tw.dispatch("matmul", "500..560x4096x7168", groups=4, dtype="int8", chip="910B2", b_layout="nz")
    assert table.worst_loss < 0.02
    assert not table.fragile_shapes


def test_a_swiglu_table_gives_the_workspace_of_tiles_that_split_rows(tw):
    options = {"chip": "910B4", "dtype": "bf16", "set": {"UbFactorDimy": 1024}}
    module = {}
    exec(tw.dispatch("swiglu", "1..64x4096", **options).module(), module)
    for rows in (1, 7, 64):
        cores = module["select"](rows)[1]["cores"]
        assert module["settings"](rows)["workspaceBytes"] == 4 * 2048 * cores


def test_with_no_kernel_named_a_table_is_for_one_that_has_variants(cli, tw, tmp_path):
    (tmp_path / "calls.csv").write_text("M,N,K,calls\n24,512,512,90\n48,512,512,10\n")
    table = cli("dispatch", "1..64x512x512", "--weights", tmp_path / "calls.csv", "--json").json
    assert (table["problem"]["kernel"], table["weights"]) == ("api", "calls")
    sizes = ("--M", "1..64", "--N", 512, "--K", 512)
    assert cli("dispatch", *sizes, "--weights", tmp_path / "calls.csv", "--json").json == table
    assert tw.dispatch("matmul", "1..64x512x512", weights=tmp_path / "calls.csv").to_dict() == table
    assert cli("dispatch", tmp_path / "calls.csv", "--json").json["problem"]["kernel"] == "api"
    (tmp_path / "basic.csv").write_text("M,N,K,kernel\n24,512,512,basic\n")
    assert "compiled in" in cli("dispatch", tmp_path / "basic.csv").err


def test_one_api_variant_serves_matrices_that_are_lower_than_its_block(cli, tmp_path):
    options = ("--kernel", "api", "--dtype", "bf16", "--variants", 1, "--json")
    table = cli("dispatch", "1..600x4096x1024", *options).json
    results = predicted(cli, tmp_path, table)
    assert table["variants"][0]["baseM"] > 32
    assert not any(each["violations"] for each in results)
    assert results[-1]["time_us"] < 1.2 * own_best_us(results[-1]["problem"])


@pytest.mark.parametrize("layout", ["mk", "km"])
def test_with_a_variant_to_spare_for_each_shape_none_loses(cli, tmp_path, layout):
    shapes = ["6144x1024x4096", "1024x3072x4096", "7168x64x256", "24x1536x7168"]
    options = ("--kernel", "api", "--chip", "910B4", "--a-layout", layout, "--b-layout", "kn", "--json")
    for each in predicted(cli, tmp_path, cli("dispatch", *shapes, *options).json):
        assert each["time_us"] < 1.02 * own_best_us(each["problem"])


def test_one_split_k_variant_cuts_k_into_fewer_parts_as_m_grows(cli, tmp_path):
    options = ["--kernel", "tiles", "--dtype", "bf16", "--allow", "split-k", "--variants", "1", "--json"]
    table = cli("dispatch", "1..512x128x16384", *options).json
    (variant,), tilings = table["variants"], [each["tiling"] for each in predicted(cli, tmp_path, table)]
    assert table["derived"][0]["splitsK"] == 1
    assert tilings[0]["singleCoreK"] < tilings[-1]["singleCoreK"] < 16384
    assert not any(each["singleCoreK"] % (variant["baseK"] * variant["stepKa"]) for each in tilings)


def test_a_pinned_part_of_k_never_gives_more_parts_than_copies(cli):
    options = ["--chip", "910B4", "--kernel", "tiles", "--set", "singleCoreK=64,baseK=128,stepKa=2"]
    module = {}
    exec(cli("dispatch", "1..32x64x1024", *options, "--format", "python").out, module)
    assert module["settings"](7)["splitkFactor"] == 1024 // 256


def test_the_choice_finds_the_least_worst_loss_where_swaps_stall():
    rng = np.random.default_rng(3)
    for _ in range(10):
        losses = 0.02 * rng.random((40, 14)) ** 3
        chosen = Choice(losses, np.full(40, 1 / 40), np.ones(40)).best(4, [0])
        means = [losses[:, each].min(axis=1).mean() for each in chosen]
        assert means == sorted(means, reverse=True)
        every = (losses[:, each].min(axis=1) for each in combinations(range(14), 4))
        least = min(each.max() for each in every if each.mean() <= means[-2])
        assert losses[:, chosen[-1]].min(axis=1).max() <= 1.05 * least


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("1..64x512x512 --kernel basic", 2, "choose kernel tiles or api"),
        ("--M 1.. --N 512 --K 512", 2, "FIRST..LAST"),
        ("1..64x512x512 --M 1..8", 2, "each size once"),
        ("1..64x512x512 --kernel stock --chip 910B4", 2, "--format bank"),
        ("1..8192x1..8192x512 --kernel tiles", 2, "262,144"),
        ("64..1x512x512 --kernel tiles", 2, "empty"),
        ("1..x512x512 --kernel tiles", 2, "FIRST..LAST"),
        ("0..8x512x512 --kernel tiles", 2, "M must be"),
        ("1..8:0x512x512 --kernel tiles", 2, "step"),
        ("1..8x512x512 --kernel tiles --variants 0", 2, "variants must be"),
        ("1..8x512x512 --kernel api --set singleCoreM=16", 2, "cannot be pinned"),
        ("1..8x512x512 --kernel tiles --runs 4", 2, "--runner"),
        ("1..8x512x512 --kernel tiles --weights misses", 2, "none of the counted misses"),
        ("1..8x512x512 --kernel tiles --weights absent.csv", 2, "no such file"),
        ("8x64..128 --op swiglu", 2, "may have a step"),
        ("1..8x512x500..501 --kernel tiles", 1, "x501"),
        ("--kernel tiles", 2, "give the shapes"),
    ],
)
def test_what_cannot_be_served_is_refused_with_its_cause(cli, arguments, status, words):
    run = cli("dispatch", *arguments.split())
    assert (run.status, run.out) == (status, "")
    assert words in run.err


def test_a_profile_or_the_misses_decide_which_shapes_count(cli, tw, tmp_path):
    def variant(*more):
        table = cli("dispatch", "1..2048x1536x7168", *options, "--variants", 1, "--json", *more).json
        return table["weights"], table["variants"][0]

    def time_us(tiling):
        model = tw.task("matmul", "24x1536x7168", kernel="tiles", dtype="bf16").model()
        return model.simulate(model.complete(tiling)).task_us

    options = ("--kernel", "tiles", "--dtype", "bf16", "--chip", "950PR")
    (tmp_path / "profile.csv").write_text(profile_text([linear(24, 1536, 7168)] * 3))
    shown = cli("dispatch", "1..32x1536x7168", *options[:4], "--weights", tmp_path / "profile.csv", "--json")
    assert "Ascend910B4" in shown.out and "Ascend950PR" not in shown.out
    even, profiled = variant(), variant("--weights", tmp_path / "profile.csv")
    tw.best("matmul", "24x1536x7168", kernel="tiles", dtype="bf16")
    tw.close()
    missed = variant()
    assert [even[0], profiled[0], missed[0]] == ["even", "calls", "misses"]
    assert max(time_us(profiled[1]), time_us(missed[1])) < 0.9 * time_us(even[1])
    assert variant("--weights", "even") == even


def test_a_config_gives_every_layer_all_sizes_from_one(cli, tmp_path):
    run = cli(
        "dispatch", saved(tmp_path, SMALL), "--prompt", 64, "--batch-sizes", 2, "--variants", 3, "--json"
    )
    tables = run.json if isinstance(run.json, list) else [run.json]
    shapes = served(next(each for each in tables if each["sizes"] == ["M", "N", "K"]))
    assert {(m, 512, 1024) for m in range(1, 65)} <= shapes.keys()
    assert all(len(each["variants"]) <= 3 for each in tables)


@pytest.mark.parametrize("fault", ["withdrawn", "wrong"])
def test_a_tiling_that_is_refused_at_one_unsampled_shape_is_not_served(workspace, database_url, fault):
    with tilewright.connect(database_url) as tw:
        before = tw.dispatch("matmul", "1..900x1024x512", kernel="tiles", variants=2).to_dict()
        task, tiling = tw.task("matmul", "777x1024x512", kernel="tiles"), tiling_at(before, (777,))
        if fault == "withdrawn":
            workspace.store.withdraw(task, tiling, "it hangs")
        else:
            workspace.store.add_measurement(task, SETTING, Measurement(tiling, Outcome.WRONG, checked=True))
        after = tw.dispatch("matmul", "1..900x1024x512", kernel="tiles", variants=2).to_dict()
    assert before["variants"][served(before)[777,]] not in after["variants"]


@pytest.mark.parametrize("shapes", ["1..900x1024x512", "777x1024x512"])
def test_a_block_that_crashed_a_command_is_not_served_with_another_pipeline(cli, shapes):
    def table():
        return cli("dispatch", shapes, "--kernel", "tiles", "--variants", 2, "--json").json

    before = table()
    m, n = (tiling_at(before, (777,))[name] for name in ("baseM", "baseN"))
    runner = ("--runner", "command", "--command", "false {M} {baseM} {baseN}", "--trials", 1)
    cli("tune", "777x1024x512", "--kernel", "tiles", "--set", f"baseM={m},baseN={n}", *runner)
    assert (m, n) not in [(each["baseM"], each["baseN"]) for each in table()["variants"]]


def test_runs_overturn_a_choice_that_the_device_disagrees_with(tw):
    options = {"kernel": "tiles", "dtype": "bf16", "variants": 2}
    first = tw.dispatch("matmul", "512..1024x2048x1024", **options)
    favourite, calls = first.variants[int(np.argmax(first.shares))], []

    def device(problem, tiling):
        calls.append(tiling)
        time_us = Catalogue().task(problem, {}, ()).model().simulate(tiling).task_us
        return time_us * (3.0 if favourite.items() <= tiling.items() else 1.1)

    confirmed = tw.dispatch("matmul", "512..1024x2048x1024", run=device, runs=20, **options)
    assert 0 < len(calls) == confirmed.known_runs <= 20
    assert favourite not in confirmed.variants
    assert favourite not in tw.dispatch("matmul", "512..1024x2048x1024", **options).variants


def test_a_declared_kernel_is_legal_between_its_tuned_shapes_and_uses_their_runs(tw):
    tw.add_kernel(ROWSUM)
    with pytest.raises(tilewright.NoTilingError, match="tune a few"):
        tw.dispatch("rowsum", "1..600x256")
    tw.tune("rowsum", ["8x256", "64x256", "512x256"], run=rowsum_us, trials=20)
    table = tw.dispatch("rowsum", rows=range(1, 601), cols=256, variants=4).to_dict()
    for (rows,), number in served(table).items():
        assert rows % table["variants"][number]["TALL"] == 0
    fastest = min(rowsum_us({"rows": 512}, {"TALL": r, "WIDE": c}) for r, c in product((4, 8), (64, 128)))
    assert rowsum_us({"rows": 512}, table["variants"][served(table)[512,]]) <= 1.05 * fastest
    assert table["evidence"] == "estimated"


def test_losses_that_leave_out_untried_tilings_say_so_in_every_form(cli, tw):
    tw.add_kernel(ROWSUM | {"cost": "1 + rows / TALL"})
    assert tw.dispatch("rowsum", "8..64:8x256").loss_against == "cost"
    tw.tune("rowsum", "64x256", run=rowsum_us, trials=2)
    table = tw.dispatch("rowsum", "8..64:8x256")
    assert table.loss_against == "runs"
    for text in (
        repr(table),
        table.header(),
        table.module(),
        cli("dispatch", "8..64:8x256", "--op", "rowsum").out,
    ):
        assert "untried" in text
    assert tw.dispatch("matmul", "1..8x512x512").loss_against == "search"


def test_a_rule_that_one_unsampled_shape_breaks_is_seen(tw):
    rules = ["(rows == 1237) == (TALL == 2)"]
    tw.add_kernel(ROWSUM | {"rules": rules, "cost": "1 + rows / TALL"})
    table = tw.dispatch("rowsum", "1..2000x256", variants=2).to_dict()
    assert [shape for shape, number in served(table).items() if table["variants"][number]["TALL"] == 2] == [
        (1237,)
    ]
    with pytest.raises(tilewright.NoTilingError, match="1237x256"):
        tw.dispatch("rowsum", "1..2000x256", variants=1)


def test_a_command_gives_a_declared_kernel_its_first_runs(cli, tw):
    tw.add_kernel(ROWSUM)
    command = "sh -c 'echo $(( 10 + {rows} / {TALL} + 256 / {WIDE} ))'"
    run = cli("dispatch", "8..512:8x256", "--op", "rowsum", "--runner", "command", "--command", command,
              "--runs", 32, "--variants", 1, "--json")  # fmt: skip
    assert run.json["variants"][0]["TALL"] == 8
    assert 0 < run.json["known_runs"] <= 32
