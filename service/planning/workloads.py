"""Use case: plan for a table of shapes and call rates or a profile, or compare chips and dtypes for it."""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import chain, product

from tilewright.analytical.capacity.costs import Cost, Line, Price
from tilewright.analytical.capacity.rates import chip_notes
from tilewright.analytical.capacity.serving import Demand
from tilewright.analytical.catalogue import Catalogue
from tilewright.analytical.chips import Chip
from tilewright.analytical.errors import InputError
from tilewright.analytical.evidence import Evidence
from tilewright.service.planning import fields
from tilewright.service.planning.breakdown import breakdown, evidence_shares
from tilewright.service.planning.documents import Terms, WorkloadComparison, WorkloadFigures, WorkloadPlan
from tilewright.service.planning.pricing import MEASURED_BAND, LibraryOptions, Prices
from tilewright.service.planning.request import PlanRequest
from tilewright.service.request import Options, Wanted, attempt
from tilewright.service.results import Failure, failure
from tilewright.service.sources import Workload
from tilewright.service.workspace import Workspace
from tilewright.tuner.readers.profile import is_communication

CARRIED_BAND = 0.9
"""The band of a time that was measured on one chip and is taken unchanged for another."""

DEFINITIONS = {
    "time_us": "The time for which one chip would be busy with all calls of a second, or of one pass through "
    "the file, if they ran one after another.",
    "chips_needed": "The busy time per second over the utilisation, rounded up. Calls may go to any chip.",
    "error_band": "Each line's own band, added up in one direction. A modelled line has its model's "
    "cross-validated error. What is left out is in no band.",
}
LEFT_OUT = [
    "every kernel that the file does not list, and the gaps between launches",
    "HBM capacity: a table does not say which tensors live where",
]
_NO_COMMUNICATION = "communication between chips, of which the file lists none"
_COMMUNICATION = (
    "Communication is counted at its recorded time, which includes waiting for other chips, "
    "and as if no kernel ran beside it."
)


def _time_us(lines: Iterable[Line], side: int) -> float:
    """Return the time at the fast end of each line's band if `side` is -1, and at the slow end if it is 1."""
    return sum(each.total_us * (1 + side * each.price.band) for each in lines)


class _Priced:
    """The workload on one chip and dtype."""

    def __init__(self, workload: Workload, known: Catalogue, request: PlanRequest, prices: Prices) -> None:
        self.failures, self.notes = workload.failures, list(workload.reading_notes)
        self._workload, self._prices = workload, prices
        self._rated = any(workload.load(each.task).calls_per_second is not None for each in workload.wanted)
        if self._rated:
            request.refuse([fields.PASSES], "the table has its own calls per second")
        self._passes_per_s: float | None = request.values.get("passes_per_s")
        self.utilisation: float = request.values.get("utilisation", Demand.utilisation)
        self._by_chip: dict[str, list[Line]] = {}
        for item in workload.wanted:
            self._add(item)
        if not self._by_chip:
            raise InputError(f"nothing to plan: {self.failures[0]['reason']}")
        chip = next(
            line.price.task for line in chain(*self._by_chip.values()) if line.price.task
        ).problem.chip
        self.notes += chip_notes(chip)
        self._add_other_kernels(chip, is_what_if=all(chip.name != each.name for each in known))
        self.cost = Cost.of(list(chain(*self._by_chip.values())))

    def _add(self, item: Wanted) -> None:
        task, load = item.task, self._workload.load(item.task)
        calls = load.calls_per_second if self._rated else load.calls * (self._passes_per_s or 1)
        if calls is None:
            self.failures.append(failure(InputError("calls per second is blank"), task.fields(), item.line))
        elif isinstance(price := attempt(self._prices.of_task, item), Price):
            line = Line(task.shape, task.operator.name, calls, price, load.measured_us)
            self._by_chip.setdefault(task.problem.chip.name, []).append(line)
        else:
            self.failures.append(price)

    def _add_other_kernels(self, chip: Chip, is_what_if: bool) -> None:
        """Add a line for each of a profile's operators that have no model.

        A profile's other kernels need chips too, though only the profile can say for how long.
        """
        workload, remarks = self._workload, self._workload.remarks
        if workload.assumed:
            self.notes.append(f"Shapes whose layout the profile leaves open: {len(workload.assumed)}.")
        if workload.chip_guessed:
            self.notes.append(f"The profile's counters fit {' or '.join(workload.likely_chips)}.")
        if not (others := {name: each for name, each in remarks.untuned.items() if each.time_us}):
            return
        self.notes.append(
            f"The lines without a shape are the profile's skipped rows: {remarks.skipped_text()}."
        )
        evidence, band = Evidence.MEASURED.value, MEASURED_BAND
        if chip.name not in workload.likely_chips or is_what_if:
            evidence, band = Evidence.ESTIMATED.value, CARRIED_BAND
            seen = remarks.device or "no chip"
            self.notes.append(f"The profile shows {seen}; its other kernels keep their times on {chip.name}.")
        for name, each in others.items():
            operator = "communication" if is_communication(name) else "other"
            price = Price(each.time_us / each.rows, evidence, band=band)
            self._by_chip[chip.name].append(
                Line(name, operator, each.rows * (self._passes_per_s or 1), price)
            )
        if any(map(is_communication, others)):
            self.notes.append(_COMMUNICATION)

    def _chips(self, side: int = 0) -> dict[str, int]:
        busy = {name: _time_us(lines, side) / 1e6 for name, lines in self._by_chip.items()}
        return {name: math.ceil(each / self.utilisation) for name, each in busy.items()}

    def figures(self) -> WorkloadFigures:
        cost, timed = self.cost, self._rated or self._passes_per_s is not None
        chips = self._chips() if timed else {}
        ranges = {"time_us": [_time_us(cost.lines, side) for side in (-1, 1)]}
        if timed:
            ranges["chips_needed"] = [sum(self._chips(side).values()) for side in (-1, 1)]
        return {
            "status": "incomplete" if self.failures else "ok",
            "chip": ", ".join(self._by_chip),
            "dtype": ", ".join(
                dict.fromkeys(
                    line.price.task.problem.value("dtype") for line in cost.lines if line.price.task
                )
            ),
            "per": "second" if timed else "pass",
            "time_us": cost.time_us,
            "chips_needed": sum(chips.values()) if timed else None,
            "chips_by_name": chips,
            "error_band": ranges["time_us"][1] / cost.time_us - 1 if cost.time_us else 0.0,
            "evidence_shares": evidence_shares([(1, cost)]),
            "ranges": ranges,
            "failures": self.failures,
        }


def plan_workload(
    workspace: Workspace, read: Callable[[Options], Workload], request: PlanRequest
) -> WorkloadPlan | WorkloadComparison:
    """Return the plan or the comparison for a table or a profile.

    `read` is called for each chip and dtype. Raises `InputError`.
    """
    request.refuse(fields.MODEL_ONLY, "only for a model's config.json, not a table or a profile")
    prices = Prices(workspace.store)
    compared: list[_Priced] = []
    choices: list[dict[str, str]] = []
    refused: list[Failure] = []
    common = None if "dtype" in request.varied else _common_dtype(request.chips)
    for chip, dtype in product(request.chips, [common] if common else request.each("dtype")):
        asked = ({"chip": chip.name} if request.names_chip else {}) | ({"dtype": dtype} if dtype else {})
        values = {**request.given((*fields.KERNEL, *fields.ROW_DEFAULTS)), **asked}
        options = LibraryOptions(Catalogue([*workspace.catalogue, chip]), values, request.pins, request.allow)
        options.check()
        workload = read(options)
        if request.variants == 1:
            return _plan(_Priced(workload, workspace.catalogue, request, prices), prices)
        priced = _Priced(workload, workspace.catalogue, request, prices) if workload.wanted else None
        if priced and not priced.failures:
            if common:
                priced.notes.append(
                    f"Rows with no dtype are taken as {common}, which all of these chips have."
                )
            compared.append(priced)
            choices.append(asked)
        else:
            failures = priced.failures if priced else workload.failures
            reason = f"{len(failures)} of its rows failed; the first: {failures[0]['reason']}"
            refused.append(failure(InputError(reason), {**asked}))
    # A column wins over an option, so several variants may be the same plan.
    figures: list[WorkloadFigures] = [
        {**each.figures(), "options": asked} for each, asked in zip(compared, choices, strict=True)
    ]
    plans = {(each["chip"], each["dtype"], each["time_us"]): each for each in figures}
    return {
        "status": "ok" if plans else "no-plan",
        "kind": "workload-comparison",
        "utilisation": request.values.get("utilisation", Demand.utilisation),
        "plans": sorted(plans.values(), key=lambda each: each["time_us"]),
        "refused": refused,
        **_terms(compared, prices),
    }


def _common_dtype(chips: Sequence[Chip]) -> str | None:
    """Return the dtype for rows that have none, if the chips' own defaults would not compare."""
    return "fp16" if len({"mxfp4" in chip.macs_per_cycle for chip in chips}) > 1 else None


def _terms(priced: list[_Priced], prices: Prices) -> Terms:
    notes = dict.fromkeys(note for each in priced for note in each.notes)
    left_out = LEFT_OUT if _COMMUNICATION in notes else [*LEFT_OUT, _NO_COMMUNICATION]
    return {"definitions": DEFINITIONS, "left_out": left_out, "notes": [*notes, *prices.notes()]}


def _plan(priced: _Priced, prices: Prices) -> WorkloadPlan:
    parts = breakdown(priced.cost)
    for total in parts["operators"]:
        lines = [each for each in parts["lines"] if each["operator"] == total["operator"]]
        if all("recorded_us" in each for each in lines):
            total["recorded_us"] = sum(each["calls"] * each["recorded_us"] for each in lines)
    return {
        "kind": "workload",
        **priced.figures(),
        "utilisation": priced.utilisation,
        **parts,
        **_terms([priced], prices),
    }
