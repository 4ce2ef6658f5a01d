"""Use case: the best tilings as code to paste, a patch, or a table that works with the service down."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from tilewright.analytical.errors import InputError, NoTilingError
from tilewright.analytical.evidence import Evidence
from tilewright.analytical.fields import choice, quote
from tilewright.analytical.operator import Task
from tilewright.analytical.operators import OP_FIELD
from tilewright.service.lookup import lookup, stored_json
from tilewright.service.request import Options, Wanted, attempt, parse_values
from tilewright.service.results import Failure
from tilewright.service.views.results import hints
from tilewright.service.workspace import Workspace
from tilewright.storage.best import ANY, Filters
from tilewright.tuner.exporters.entry import Entry, failure_text
from tilewright.tuner.exporters.spool import SpooledText
from tilewright.tuner.exporters.text import comments, is_namespace

if TYPE_CHECKING:
    from tilewright.tuner.runners.recipe import Recipe


class Format(NamedTuple):
    help: str
    suffix: str
    media_type: str = "text/plain"


FORMATS = {
    "snippet": Format("C++ to paste into the kernel", ".inc"),
    "static": Format("the same for the Matmul API's compile-time tiling", ".inc"),
    "patch": Format("a diff of your source", ".patch"),
    "header": Format("a C++ lookup table", ".h"),
    "python": Format("the same as a Python module with no imports", ".py"),
    "csv": Format("a table", ".csv", "text/csv"),
    "json": Format("a list of results", ".json", "application/json"),
    "bank": Format("a knowledge bank for the stock MatMulV3", ".zip", "application/zip"),
}
FORMAT_FIELD = choice(
    "format", "", FORMATS, {"diff": "patch", "h": "header", "hpp": "header", "py": "python"}
)


@dataclass(frozen=True)
class Target:
    """The format of an export. Raises `InputError` for a setting that the format would ignore."""

    format: str
    namespace: str | None = None
    recipe: "Recipe | None" = None
    source: Path | None = None

    def __post_init__(self) -> None:
        takers = {"namespace": ("header",), "recipe": ("snippet", "patch"), "source": ("patch",)}
        for name, formats in takers.items():
            if getattr(self, name) is not None and self.format not in formats:
                raise InputError(f"{name} is for format {' or '.join(formats)}, not {self.format}")
        if self.format == "patch" and self.source is None:
            raise InputError("format patch needs the source to patch")
        if self.namespace is not None and not is_namespace(self.namespace):
            raise InputError(
                f"namespace must be a C++ name, such as my::tilings, not {quote(self.namespace)}"
            )

    @property
    def kernel(self) -> str | None:
        """The only kernel that the format takes, if there is one."""
        return "stock" if self.format == "bank" else None

    def listing(self, filters: Filters) -> Filters:
        """Return the filters that find every result to consider. A bank's evidence is only a floor."""
        return filters._replace(evidence=None) if self.format == "bank" else filters


class Export(NamedTuple):
    content: SpooledText
    """A bank's is its report in JSON."""
    counts: Counter[str]
    """The tilings in it, by evidence, as in `measured` or `simulated and stale`."""
    failures: list[Failure]
    """The problems that were left out. The text names them too."""
    notes: list[str]
    """Why some problems got an estimate, though the store knows their shapes."""

    @property
    def text(self) -> str:
        return str(self.content)

    def unless_empty(self) -> "Export":
        """Return the export. If it holds no tiling, raise the first reason why."""
        if self.counts:
            return self
        first = self.failures[0] if self.failures else {"status": "", "reason": "no stored result matches"}
        raise (InputError if first["status"] == "invalid" else NoTilingError)(first["reason"])


def export(
    workspace: Workspace, items: Iterable[Wanted | Failure], target: Target, filters: Filters = ANY
) -> Export:
    """Write each problem's best tiling in a format. One that fails is left out, and the others go on."""
    # Not at the top: these import numpy, and `--help` imports this module.
    from tilewright.tuner.exporters.header import header
    from tilewright.tuner.exporters.python_module import python_module
    from tilewright.tuner.exporters.tables import csv_table, json_table

    if target.format == "bank":
        return _bank(workspace, items, filters)
    if target.format == "patch":
        items = list(items)
        if len(items) > 1:
            raise InputError(f"a patch sets a source to one shape, not {len(items)}; use format header")
    counts: Counter[str] = Counter()
    failures: list[Failure] = []
    blocks: list[str] = []
    used: set[str] = set()
    notes: list[str] = []

    def prepare(task: Task) -> Entry:
        used.add(task.operator.name)
        entry = _checked_entry(workspace, task, filters)
        if target.format in ("snippet", "static", "patch"):
            blocks.append(_code(entry, target))
        counts[entry.result["evidence"] + " and stale" * entry.result["stale"]] += 1
        notes.extend(f"{task.shape}: {hint}" for hint in hints(entry.result))
        return entry

    def outcomes() -> Iterator[Entry | Failure]:
        """Yield one at a time, because a parsed result takes many times the memory of its line."""
        for item in items:
            outcome = attempt(prepare, item)
            if not isinstance(outcome, Entry):
                failures.append(outcome)
            yield outcome

    def code() -> Iterator[str]:
        made = (blocks.pop() for each in outcomes() if isinstance(each, Entry))
        body = SpooledText("\n" * bool(place) + block for place, block in enumerate(made))
        yield from (
            f"{line}\n" for line in comments([f"Left out: {failure_text(each)}" for each in failures])
        )
        yield from body.pieces()

    match target.format:
        case "header":
            pieces = header(outcomes(), target.namespace or "tilewright")
        case "csv":
            known = workspace.catalogue.operators
            pieces = csv_table(outcomes(), lambda: [each for name, each in known.items() if name in used])
        case "python":
            pieces = python_module(outcomes())
        case "json":
            pieces = json_table(outcomes())
        case _:
            pieces = code()
    return Export(SpooledText(pieces), counts, failures, notes)


def _bank(workspace: Workspace, items: Iterable[Wanted | Failure], filters: Filters) -> Export:
    from tilewright.service.banks import make_bank

    made = make_bank(workspace, items, filters)
    counts = Counter(str(each["evidence"]) for each in made["entries"])
    # A folder must lose its bad entries even if there is no good one to add.
    counts.update("retired" for _ in made["retired"])
    return Export(SpooledText([json.dumps(made)]), counts, made["left_out"], [])


def snippets(workspace: Workspace, task: Task, filters: Filters = ANY) -> dict[str, str]:
    """Return each block of code that suits the task's kernel, by format. Raises `NoTilingError`."""
    return snippets_of(_checked_entry(workspace, task, filters))


def snippets_of(entry: Entry) -> dict[str, str]:
    """Return the same for any legal tiling, such as one that a user typed."""
    formats = ("snippet", "static") if entry.task.problem.kernel_name == "api" else ("snippet",)
    return {name: _code(entry, Target(name)) for name in formats}


def _checked_entry(workspace: Workspace, task: Task, filters: Filters) -> Entry:
    result = lookup(workspace, task, filters)
    # A lookup falls back on an estimate, which nobody who asked for measured tilings wants in their code.
    if result["evidence"] == Evidence.ESTIMATED and filters not in (ANY, Filters(Evidence.ESTIMATED)):
        asked = ", ".join(f"{name} {value}" for name, value in filters._asdict().items() if value)
        raise NoTilingError(f"no stored result has {asked}; tune it, or export without that filter")
    return Entry(task, result)


def _code(entry: Entry, target: Target) -> str:
    # These import pydantic, for the recipes, which a table does not need.
    from tilewright.tuner.exporters.patch import patch
    from tilewright.tuner.exporters.snippets import snippet, static_snippet

    if target.source is not None:
        return patch(entry, target.source, target.recipe)
    return static_snippet(entry) if target.format == "static" else snippet(entry, target.recipe)


def export_chosen(
    workspace: Workspace,
    options: Options,
    target: Target,
    filters: Filters,
    listed: Callable[[Options], Iterable[Wanted | Failure]],
    *,
    has_shapes: bool,
    everything: bool,
) -> Export:
    """Export every stored result that the options admit, or else the problems that `listed` reads.

    A bank for which no shape is named takes every result too. Raises `InputError`.
    """
    if everything and has_shapes:
        raise InputError("give shapes or all, not both")
    options = options.with_default_kernel(target.kernel)
    if everything or (target.format == "bank" and not has_shapes and not options.gives_sizes):
        return export(
            workspace, stored_problems(workspace, options, target.listing(filters)), target, filters
        )
    return export(workspace, listed(options), target, filters)


def stored_problems(workspace: Workspace, options: Options, filters: Filters = ANY) -> Iterator[Wanted]:
    """Yield each problem that has the fields in `options`, and a result that the filters admit.

    Pins and allowances, if given, must be exactly those that it was tuned with.
    """
    from tilewright.service.list_results import every_listed, served_task
    from tilewright.storage.listing import FACETS, Criteria

    given = options.values
    for operator in options.catalogue.operators.values():
        fields = options.catalogue.widened((OP_FIELD, *operator.fields))
        try:
            wanted = parse_values(fields, given)
            pins = tuple(sorted(operator.all_parameters.parse(options.pins).items()))
            if "chip" in given:
                wanted["chip"] = operator.find_chip(given["chip"], options.catalogue).name
        except InputError:
            continue  # Such as a dtype or a device that only another operator has.
        if wanted.keys() != given.keys() or wanted.setdefault("op", operator.name) != operator.name:
            continue
        allow = {part.strip().lower() for each in options.allow for part in each.split(",")} - {""}
        criteria = Criteria({name: wanted[name] for name in FACETS if name in wanted})
        for listed in every_listed(workspace, criteria, "shape"):
            if (task := served_task(workspace, listed, criteria)) is None:
                continue
            problem = task.fields()
            if any((problem[name] or None) != (value or None) for name, value in wanted.items()):
                continue
            if (pins and task.pins != pins) or (allow and set(task.allow) != allow):
                continue
            # A store that cannot be written may list a task whose results today's rules forbid.
            if stored_json(workspace, task, filters):
                yield Wanted(task)
