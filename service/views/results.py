"""Results as sentences and rows."""

import re
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from statistics import geometric_mean

from tilewright.analytical.fixes import describe
from tilewright.analytical.operators import OPERATORS
from tilewright.service.gains import LEAST_GAIN, beats_library
from tilewright.service.results import shape_fields
from tilewright.service.views.tables import Document, Row, Table
from tilewright.service.views.units import microseconds

Entry = tuple[str, str]
"""A short label and the text that follows it."""

EVIDENCE_MEANINGS = {
    "estimated": "an instant pick, not tuned; `tilewright tune` searches further",
    "simulated": "our pipeline simulator; not run on a chip",
    "cann-sim": "CANN's simulator; not run on a chip",
    "measured": "timed on a device",
}
_RIVALS = ("library", "baseline")
"""What a gain is quoted against, the one that users would run otherwise first."""
_HELD = "held still and NOT measured, because the benchmark is not given them"
_IMPOSSIBLE = "faster than this chip can be; check --chip, and that the time is the kernel's, in microseconds"


def shape_text(document: Document) -> str:
    problem = document["problem"]
    return "x".join(str(problem[name]) for name in shape_fields(document))


def chip_text(document: Document) -> str:
    cores = document["chip_cores"]
    counts = f" ({cores['cube']} Cube, {cores['vector']} vector cores)" if cores["cube"] else ""
    return f"{document['problem']['chip']}{counts}"


def setting_text(document: Document) -> str:
    """Return all that was asked for except the shape: the chip, the other fields, pins and allowances."""
    problem = document["problem"]
    skipped = ("op", "chip", *shape_fields(document))
    fields = [
        name if value is True else f"{name}={value}"
        for name, value in problem.items()
        if name not in skipped and value is not None and value is not False
    ]
    text = f"{problem['op']} on {chip_text(document)}: {' '.join(fields)}".removesuffix(": ")
    if document["pins"]:
        text += f"; pinned {tiling_text(document['pins'])}"
    if document["allow"]:
        text += f"; allowing {', '.join(document['allow'])}"
    return text


def distinguishing_tags(document: Document) -> list[str]:
    """Return a few words for each thing that sets a task apart, besides its shape, dtype, kernel and chip."""
    problem = document["problem"]
    shipped = OPERATORS.get(problem["op"])
    usual = (
        {each.name for each in shipped.fields if each.is_default(problem.get(each.name))}
        if shipped
        else set()
    )
    usual |= {"op", "chip", "dtype", "kernel", *shape_fields(document)}
    return [
        *(
            name if value is True else f"{name}={_short(value)}"
            for name, value in problem.items()
            if name not in usual
        ),
        *(f"pinned {name}={value}" for name, value in document.get("pins", {}).items()),
        *(f"allowing {name}" for name in document.get("allow", ())),
    ]


def _short(value: object) -> str:
    """Return a value as text. A long one is cut, and ends in a checksum so that two of them still differ."""
    text = str(value)
    return text if len(text) <= 32 else f"{text[:20]}... #{zlib.crc32(text.encode()):08x}"


def tiling_text(tiling: Mapping[str, object]) -> str:
    return " ".join(f"{name}={value}" for name, value in tiling.items())


def requires_text(document: Document) -> str:
    """Return the words to put after a tiling that needs fixes to the kernel's source; empty for any other."""
    requires = document.get("requires")
    return f"; requires {', '.join(requires)}" if requires else ""


def heading(document: Document) -> str:
    return f"{shape_text(document)} {setting_text(document)}"


def hints(result: Document) -> list[str]:
    """Return the sentences that say why a lookup gave an estimate, though the store knows the shape."""
    which = "this tiling" if result.get("origin") == "given" else "a stored tiling"
    withheld = [f"{which} is not served: {each['reason']}" for each in result.get("withheld", ())]
    others = (
        ", ".join(f"no {name}" if value in (None, "") else f"{name} {value}" for name, value in each.items())
        for each in result.get("tuned_with", ())
    )
    return [*withheld, *(f"this shape is tuned with {each}; ask for that to get it" for each in others)]


def remarks(result: Document) -> Iterator[Entry]:
    """Yield what a reader should know before using the result's tiling."""
    if neighbour := result.get("neighbour"):
        yield "origin", f"re-fitted from the {neighbour['evidence']} best of {neighbour['shape']}"
    for hint in hints(result):
        yield "hint", hint
    if result["stale"]:
        yield "warning", _stale_text(result)
    if requires := result.get("requires"):
        yield "requires", f"{', '.join(requires)} in the kernel's source"
    if caution := result.get("caution"):
        yield "caution", caution
    if held := result.get("held"):
        yield "held", f"{tiling_text(held)}: {_HELD}"
    if _is_impossible(result):
        yield "warning", _IMPOSSIBLE
    for each in result.get("advice", ()):
        yield "advice", _advice_text(each)


def library_text(result: Document) -> str:
    """Return the library's time, and how a result that has one compares with it."""
    library = result["library"]
    band = f" +/- {library['error_band']:.0%}" if library["error_band"] else ""
    takes = f"{microseconds(library['time_us'])} us{band}, {library['evidence']}"
    if not library["speedup"]:
        return f"{takes}; no gain over it is known, because it was not timed alongside"
    return f"{takes}; {_gain_name([result])} {library['speedup']:.3f}x{_verdict(result)}"


def _verdict(result: Document) -> str:
    library = result["library"]
    if library["speedup"] < 1 - (library["noise"] or LEAST_GAIN):
        return f", so this tiling takes {1 / library['speedup'] - 1:.0%} longer than the library"
    if library["noise"]:
        return f", {'beyond' if beats_library(library) else 'within'} the noise of {library['noise']:.1%}"
    return ", from a single run" if library["evidence"] == "measured" else ""


def _advice_text(advice: Document) -> str:
    change, gain = tiling_text(advice["changes"]), f"a predicted gain of {advice['gain']:.2f}x"
    return f"with {change} it takes about {microseconds(advice['time_us'])} us, {gain}"


def card(result: Document) -> Iterator[Entry]:
    """Yield all that there is to say of one result, besides its problem and its tiling."""
    band = f" +/- {result['error_band']:.0%}" if result["error_band"] else ""
    yield "time", microseconds(result["time_us"]) + (f" us{band}" if result["time_us"] else "")
    evidence = f"{result['evidence']}: {EVIDENCE_MEANINGS[result['evidence']]}"
    if not band and "cache" in result:
        evidence += f"; {result['cache']} L2; output {'checked' if result['checked'] else 'NOT checked'}"
    yield "evidence", evidence + (f"; label {result['label']}" if result.get("label") else "")
    if result.get("library"):
        yield "library", library_text(result)
    yield from remarks(result)
    if baseline := result.get("baseline"):
        takes = f"{microseconds(baseline['time_us'])} us, {baseline['evidence']}"
        if baseline["speedup"]:
            gain = f"{_gain_name([result])} {baseline['speedup']:.3f}x"
            yield "baseline", f"{gain} over the untuned kernel; it takes {takes}"
        else:
            yield "baseline", f"no gain is known: it failed here or was not run; it takes {takes}"
    if bound_us := result["bound_us"]:
        yield "bound", f"the time is {_over_bound(result)} the physical bound of {microseconds(bound_us)} us"
    if search := result.get("search"):
        builds = f"; builds: {search['builds']}" if search.get("builds") else ""
        ended = "; the budget ended it, and tuning again goes on" if search["cut_short"] else ""
        yield "search", f"{_stages_text(search['stages'])}; runs: {search['runs']}{builds}{ended}"


def table(results: Sequence[Document]) -> tuple[Table, str]:
    """Return a table of results that differ only in shape, and a legend for its shortened tilings."""
    first = results[0]["tiling"]
    families = tiling_families(list(first))
    varying = {
        family: names
        for family, names in families.items()
        if len(names) > 1 or any(each["tiling"][names[0]] != first[names[0]] for each in results)
    }
    rows = []
    for each in results:
        library = each.get("library")
        cells = [
            shape_text(each),
            microseconds(each["time_us"]),
            f"{each['error_band']:.0%}" if each["error_band"] else "",
            each["evidence"] + "*" * each["stale"] + "!" * ("caution" in each),
            microseconds(library["time_us"]) + "~" * (library["evidence"] != "measured") if library else "",
            *(f"{speedup:.3f}x" if (speedup := _speedup(each, over)) else "" for over in _RIVALS),
            _over_bound(each) if each["bound_us"] else "",
        ]
        values = {
            family: "/".join(str(each["tiling"][n]) for n in names) for family, names in varying.items()
        }
        rows.append(Row(cells, note=tiling_text(values) + requires_text(each)))
    legend = [f"{family} is {'/'.join(names)}" for family, names in varying.items() if len(names) > 1]
    if shared := {names[0]: first[names[0]] for family, names in families.items() if family not in varying}:
        legend.append(f"all have {tiling_text(shared)}")
    header = ["shape", "time us", "+/-", "evidence", "library us", _gain_name(results), "over baseline"]
    if any(each.get("library", {}).get("error_band") for each in results):
        legend.append("the gain is over the library, and ~ marks our model's time for it")
    return Table([*header, "time / bound"], "<>><>>>>", rows), "; ".join(legend) + "."


def totals(results: Sequence[Document]) -> Iterator[Entry]:
    """Yield a summary of many results, with the meaning of the marks in their `table`."""
    for evidence, count in Counter(each["evidence"] for each in results).items():
        yield evidence, f"{count}: {EVIDENCE_MEANINGS[evidence]}"
    if unchecked := sum(each["error_band"] is None and not each["checked"] for each in results):
        yield "unchecked", f"{unchecked}: nothing compared the output with a reference"
    if held := dict.fromkeys(name for each in results for name in each.get("held", ())):
        yield "held", f"{', '.join(held)}: {_HELD}"
    if impossible := sum(map(_is_impossible, results)):
        yield "warning", f"{impossible}: {_IMPOSSIBLE}"
    if borrowed := sum("neighbour" in each for each in results):
        yield "neighbour", f"{borrowed}: re-fitted from a tuned shape nearby, which --json names"
    for text, count in Counter(hint for each in results for hint in hints(each)).most_common(5):
        yield "hint", f"{count}: {text}"
    for text in dict.fromkeys(_stale_text(each) for each in results if each["stale"]):
        yield "*", text
    for name in dict.fromkeys(name for each in results for name in each.get("requires", ())):
        yield "!", f"{name}: {describe([name])}"
    others = (each["caution"] for each in results if "caution" in each and not each.get("requires"))
    for text in dict.fromkeys(others):
        yield "!", text
    if advised := sum(bool(each.get("advice")) for each in results):
        yield "advice", f"{advised}: padding or NZ weights would gain over 10%; `tilewright explain` says how"
    for over in _RIVALS:
        if speedups := [speedup for each in results if (speedup := _speedup(each, over))]:
            mean = f"{geometric_mean(speedups):.3f}x (geometric mean)"
            yield over, f"{_gain_name(results)} {mean}, from {min(speedups):.3f}x to {max(speedups):.3f}x"
    if searches := [each["search"] for each in results if "search" in each]:
        stages: Counter[str] = Counter()
        for each in searches:
            stages.update(each["stages"])
        cut = sum(each["cut_short"] for each in searches)
        runs = f"runs: {sum(each['runs'] for each in searches):,}"
        if built := sum(each.get("builds", 0) for each in searches):
            runs += f"; builds: {built:,}"
        yield "search", f"in all, {_stages_text(stages)}; {runs}" + (f"; {cut} cut short" if cut else "")


def _stale_text(result: Document) -> str:
    return f"stale: {result['stale_reason']}; tune it again"


def _over_bound(result: Document) -> str:
    ratio = result["time_us"] / result["bound_us"]
    return f"{ratio:,.{3 if ratio < 10 else 0}f}x"


def _is_impossible(result: Document) -> bool:
    return bool(result["evidence"] == "measured" and result["time_us"] < (result["bound_us"] or 0))


def _gain_name(results: Sequence[Document]) -> str:
    return "gain" if all(each["evidence"] == "measured" for each in results) else "predicted gain"


def _speedup(result: Document, over: str) -> float | None:
    speedup: float | None = result.get(over, {}).get("speedup")
    return speedup


def _stages_text(stages: Mapping[str, int]) -> str:
    return ", ".join(f"{name} {n:,}" if n < 10**9 else f"{name} {n:.2e}" for name, n in stages.items())


def tiling_families(names: Sequence[str]) -> dict[str, list[str]]:
    """Group tiling fields by their stem, so that `baseM`, `baseN` and `baseK` are the family `base`."""
    families: dict[str, list[str]] = {}
    for name in names:
        families.setdefault(re.sub(r"(?<=[a-z0-9])[A-Z][a-z]?$", "", name), []).append(name)
    return {family if len(each) > 1 else each[0]: each for family, each in families.items()}
