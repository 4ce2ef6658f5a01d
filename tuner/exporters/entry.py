"""One tiling on its way out, and the words that say what it is for and what it rests on."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from tilewright.analytical.model import Tiling
from tilewright.analytical.operator import Task

Document = Mapping[str, Any]

_EVIDENCE = {
    "estimated": "a prediction for an untuned shape, never run on a chip",
    "simulated": "a prediction of Tilewright's simulator, never run on a chip",
    "cann-sim": "from CANN's simulator, never run on a chip",
    "measured": "timed on a device",
}


class Entry(NamedTuple):
    task: Task
    result: Document
    """As a lookup gives it."""

    @property
    def tiling(self) -> Tiling:
        tiling: Tiling = self.result["tiling"]
        return tiling

    @property
    def requires(self) -> tuple[str, ...]:
        """The fixes that the kernel's source needs under today's rules, whenever the result was stored."""
        return self.task.problem.requires(self.tiling)


def kind_text(task: Task) -> str:
    """Return, in words, all that a tiling is for except the shape."""
    chip, skipped = task.problem.chip, ("op", "chip", *task.operator.shape_fields)
    fields = [
        name if value is True else f"{name}={value}"
        for name, value in task.fields().items()
        if name not in skipped and value is not None and value is not False
    ]
    cores = f" ({chip.cube_cores} Cube, {chip.vector_cores} vector cores)" if chip.family else ""
    text = f"{task.operator.name} on {chip.name}{cores}"
    pinned = f"; pinned {pins_text(dict(task.pins))}" if task.pins else ""
    allowing = f"; allowing {','.join(task.allow)}" if task.allow else ""
    return f"{text}: {' '.join(fields)}{pinned}{allowing}"


def pins_text(pins: Mapping[str, int]) -> str:
    """Return the pins as `--set` takes them."""
    return ",".join(f"{name}={value}" for name, value in pins.items())


def setting_text(result: Document) -> str:
    """Return the toolchain and label of a tuned result, without our model's version, which says nothing."""
    names = ("label",) if result["evidence"] == "simulated" else ("toolchain", "label", "cache")
    return ", ".join(f'{name} "{result[name]}"' for name in names if result.get(name))


def gain_text(result: Document) -> str:
    """Return the gain over the library with the library's time, or nothing if no gain is known."""
    if not (library := result.get("library")) or not library["speedup"]:
        return ""
    basis = "measured" if library["evidence"] == "measured" else "predicted"
    return f"{basis} gain of {library['speedup']:.2f}x over the library's {library['time_us']:.2f} us"


def provenance(entry: Entry) -> list[str]:
    task, result = entry
    band = f" +/- {result['error_band']:.0%}" if result["error_band"] else ""
    evidence = result["evidence"]
    check = "Its output matched a reference" if result["checked"] else "Nothing has checked its output"
    setting, kernel = setting_text(result), task.problem.kernel_name or task.operator.name
    time = "Not tuned, and its time is unknown"
    if result["time_us"] is not None:
        time = f"{result['time_us']:.2f} us{band}, {evidence}: {_EVIDENCE[evidence]}"
    lines = [
        f"Tilewright: {task.shape} {kind_text(task)}.",
        f"Legal for this shape on kernel {kernel}; another shape needs another export.",
        f"{time}. {check}.",
    ]
    if gain := gain_text(result):
        lines.append(f"It has a {gain}.")
    if entry.requires:
        lines.append(f"Requires these fixes in the kernel's source: {', '.join(entry.requires)}.")
    elif caution := result.get("caution"):
        lines.append(caution)
    if held := result.get("held"):
        lines.append(f"Held still and NOT measured, as the benchmark was not given them: {', '.join(held)}.")
    if setting:
        lines.append(f"Tuned with {setting}.")
    if result["stale"]:
        lines.append(f"STALE, so tune it again: {result.get('stale_reason', 'the model has changed')}.")
    return lines


def failure_text(failure: Document) -> str:
    """Return a problem that has no tiling, as it was asked for, and why."""
    asked = " ".join(f"{name}={value}" for name, value in failure.get("problem", {}).items() if value)
    return f"{asked}: {failure['reason']}" if asked else failure["reason"]
