"""Dispatch tables in Python, on a store and on a server, over REST and on the page."""

import pytest

import tilewright
from tilewright.analytical.catalogue import Catalogue

QUERY = {"shapes": "1..96x768x512", "kernel": "tiles", "variants": 3}


def test_every_way_to_ask_gives_the_same_table(tw, site, cli):
    options = {"kernel": "tiles", "variants": 3}
    table = tw.dispatch("matmul", "1..96x768x512", **options)
    assert table == tw.dispatch("matmul", (range(1, 97), 768, 512), **options)
    assert table == tw.dispatch("matmul", M=range(1, 97), N=768, K=512, **options)
    assert table == tw.dispatch("matmul", ["1..50x768x512", {"M": "40..96", "N": 768, "K": 512}], **options)
    assert table.to_dict() == site.get("/v1/dispatch", params=QUERY).json()
    assert (
        table.to_dict()
        == site.get("/v1/dispatch", params=options | {"M": "1..96", "N": 768, "K": 512}).json()
    )
    assert (
        table.to_dict()
        == cli("dispatch", "1..96x768x512", "--kernel", "tiles", "--variants", 3, "--json").json
    )
    reader = {"Authorization": f"Bearer {site.read}"}
    assert site.post("/v1/dispatch", json=QUERY | {"format": "header"}, headers=reader).text == table.header()


def test_a_file_gives_exact_shapes_or_weights(tw, site, tmp_path):
    path = tmp_path / "calls.csv"
    path.write_text("M;N;K;Calls\n8;768;512;900\n64;768;512;100\n")
    table = tw.dispatch("matmul", path, kernel="tiles")
    assert [(each["from"], each["to"]) for each in table.ranges] == [(8, 8), (64, 64)]
    weighed = tw.dispatch("matmul", "1..96x768x512", kernel="tiles", variants=3, weights=path)
    assert table.weights == weighed.weights == "calls"
    assert weighed.to_dict() == site.post("/v1/dispatch", json=QUERY | {"profile": path.read_text()}).json()


def test_runs_are_made_here_and_stored_there(tw, shape):
    def device(problem, tiling):
        return 1.2 * Catalogue().task(problem, {}, ()).model().simulate(tiling).task_us

    table = tw.dispatch("matmul", f"1..{shape}", kernel="api", run=device, runs=3, label=f"v{shape}")
    assert 1 <= table.measured_shapes <= table.known_runs <= 3
    assert tw.dispatch("matmul", f"1..{shape}", kernel="api", label=f"v{shape}") == table


def test_the_runs_of_a_table_leave_a_later_search_its_whole_budget(tw, shape):
    calls = []

    def device(problem, tiling):
        calls.append(tiling)
        return 1.2 * Catalogue().task(problem, {}, ()).model().simulate(tiling).task_us

    options = {"kernel": "tiles", "run": device, "label": f"w{shape}"}
    assert tw.dispatch("matmul", shape, runs=3, **options).known_runs == len(calls) > 0
    calls.clear()
    (result,) = tw.tune("matmul", [shape], trials=4, **options)
    assert result.to_dict()["search"]["runs"] == len(calls) >= 3


@pytest.mark.parametrize(
    "options",
    [
        {"kernel": "basic"},
        {"kernel": "tiles", "varients": 3},
        {"kernel": "tiles", "runs": 3},
        {"kernel": "tiles", "weights": [3]},
    ],
)
def test_bad_arguments_raise_an_input_error(tw, options):
    with pytest.raises(tilewright.InputError):
        tw.dispatch("matmul", "1..8x64x64", **options)


def test_the_page_shows_the_loss_against_the_number_of_variants(site):
    page = site.get("/dispatch", params=QUERY).text
    assert 'aria-label="Loss against the number of variants"' in page
    assert "1 variants: " in page
    assert "def select(" in site.get("/dispatch", params=QUERY | {"format": "python"}).text
    typed = site.post("/dispatch", data=QUERY | {"text": "M,N,K,calls\n8,768,512,9"})
    assert "by the given calls" in typed.text
    refused = site.get("/dispatch", params={"shapes": "<b>..9x64x64", "kernel": "tiles"})
    assert refused.status_code == 422
    assert "<b>.." not in refused.text
    assert "Which few variants" in site.get("/dispatch").text
