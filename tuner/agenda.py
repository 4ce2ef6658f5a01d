"""The order of one task's runs: those that the search owes, the sampler's proposals, and then the finals."""

from collections import Counter
from dataclasses import dataclass

from tilewright.analytical.errors import NoTilingError
from tilewright.analytical.evidence import Evidence, Measurement, Outcome
from tilewright.analytical.model import Pick, Tiling
from tilewright.tuner.finals import LEAST_FOR_FINALS, Finals
from tilewright.tuner.history import Known, Point
from tilewright.tuner.sampling.base import Proposer

_OWED_STARTS = 3
"""The baseline and the first winners of other settings are run, whatever the sampler thinks of them."""
_MOST_REJECTIONS = 2
"""A tiling whose run is rejected this often is left alone until the next search."""
_MOST_FUTILE_RUNS = 6
"""A search ends once so many runs in a row had a time that cannot count: the benchmark is at fault."""


@dataclass(frozen=True)
class SearchResult:
    tiling: Tiling
    time_us: float
    checked: bool
    pipes_us: dict[str, float]
    baseline: Pick | None
    """None if the kernel names none, or if it has neither a good run nor a cost model to predict it."""
    baseline_evidence: Evidence
    """The runner's own, unless the baseline failed or the budget ended before its run."""
    stages: dict[str, int]
    """How many candidates each stage of the pruning kept."""
    measurements: list[Measurement]
    """This search's runs, with those that it made before an interruption."""
    cut_short: bool
    """Whether a limit that the caller set stopped the search while it had candidates left."""
    held: Tiling
    """The fields that the runner does not pass to its kernel, with the values at which they were held."""
    builds: int = 0
    """How many of the runs needed a build: their tilings had not run before, for any task of the study."""
    trials: int | None = None
    """The runs for each task that the budget allowed, unless a time limit applied."""

    @property
    def runs(self) -> int:
        return len(self.measurements)


class Agenda:
    """One task's search. Only a runner with noise, which a simulator lacks, has finals.

    Tilings that failed before run once more: first if `retry_failed`, else only if nothing else is left.
    """

    def __init__(self, proposer: Proposer, known: Known, held: Tiling, retry_failed: bool) -> None:
        self.state, self.proposer, self._held = proposer.state, proposer, held
        self._history = history = self.state.history
        self.runs, self.resumed_runs = list(known.interrupted), len(known.interrupted)
        self.builds = 0
        """How many tilings this search was the first of its study to run."""
        self._ran = Counter(history.point(each.tiling) for each in known.interrupted if each.time_us)
        incumbent = history.point(known.incumbent) if known.incumbent else None
        noisy = self.state.evidence is Evidence.MEASURED
        self._finals = Finals(self.state, incumbent, self._ran) if noisy else None
        self._retries, self._retry_first = sorted(history.suspect), retry_failed
        self._rejections, self._futile_runs = Counter[Point](), 0

    def next_run(self, left: float, reserved: float) -> Point | None:
        """Return what to run, or None to end. Of the runs `left`, the last `reserved` are for finals."""
        finals, timed = self._finals, self._history.timed
        if left <= 0 or self._futile_runs >= _MOST_FUTILE_RUNS:
            return None
        # The incumbent runs first, so that one that has stopped working is served no longer than need be.
        for incumbent in finals.defender() if finals else ():
            if not self._ran[incumbent] and self._may_run(incumbent):
                return incumbent
        if self._retries and (self._retry_first or not (timed or self.proposer.proposal())):
            return self._retries[0]
        if timed and (owed := self._owed()):
            return owed[0]
        proposal = self.proposer.proposal()
        if not finals or not timed or (proposal and left > reserved):
            return proposal
        if (finalist := finals.next_run(self.proposer.favourites())) and self._may_run(finalist):
            return finalist
        # The finals are settled early. A new tiling needs two runs to win.
        return proposal if left >= 2 else None

    def debt(self, share: float) -> int:
        """Return how many more runs the task needs for a sound result, if each task has `share` runs."""
        finals, timed = self._finals, self._history.timed
        unverified = [each for each in finals.defender() if not self._ran[each]] if finals else []
        owed = len(unverified) + len(self._owed()) + len(self._retries) * self._retry_first
        confirmed = not finals or any(finals.is_retimed(each) for each in self._ran if each in timed)
        return min(owed + (not timed) + (share >= LEAST_FOR_FINALS and not confirmed), int(min(share, 1000)))

    def is_upset(self) -> bool:
        """Whether the sampler's favourite has yet to be timed again, so that it cannot win."""
        favourites = self.proposer.favourites()
        return bool(self._finals and favourites and not self._finals.is_retimed(favourites[0]))

    def likely_after(self, running: Point, left: float, reserved: float) -> list[Point]:
        """Return the new tilings that may run after this one, which `left` still includes."""
        if left - 1 <= (reserved if self._finals else 0):
            return []
        return [each for each in self._owed() if each != running] or self.proposer.likely_after(running)

    def add(self, run: Measurement) -> None:
        history, point = self._history, self._history.point(run.tiling)
        history.add(run)
        self.runs.append(run)
        self._retries = [each for each in self._retries if each != point]
        rejected = run.outcome is Outcome.REJECTED
        self._futile_runs = self._futile_runs + 1 if rejected or point in history.uncounted else 0
        (self._rejections if rejected else self._ran)[point] += 1
        if self._rejections[point] >= _MOST_REJECTIONS:
            self.state.closed.add(point)
        if run.outcome is Outcome.OK and not run.checked:
            # A benchmark that checks nothing cannot clear them.
            self.state.closed |= history.suspect

    def result(self, limited: bool, trials: int | None) -> SearchResult:
        """Return the winner, or raise `NoTilingError`. `limited` says whether the caller set the budget."""
        history, finals, baseline = self._history, self._finals, self.state.baseline
        if not (finals.contenders() if finals else history.timed):
            raise NoTilingError(self._why_none_won())
        fastest = min(history.timed, key=lambda each: history.time_us(each) * self.state.handicap(each))
        winner = finals.winner() if finals else fastest
        unconfirmed = finals is not None and not finals.is_retimed(winner)
        timed = baseline in history.timed
        baseline_us = baseline and (history.time_us if timed else self.state.predicted_us)(baseline)
        return SearchResult(
            tiling=history.tiling(winner),
            time_us=history.time_us(winner),
            checked=history.is_checked(),
            pipes_us=history.timed[winner][-1].pipes_us,
            baseline=Pick(history.tiling(baseline), baseline_us) if baseline and baseline_us else None,
            baseline_evidence=self.state.evidence if timed else Evidence.SIMULATED,
            cut_short=limited and bool(unconfirmed or self._owed() or self.proposer.proposal()),
            stages=self.proposer.stages(),
            measurements=self.runs,
            held=self._held,
            builds=self.builds,
            trials=trials,
        )

    def _owed(self) -> list[Point]:
        starts = [] if self.proposer.knows_times else self.state.starts[:_OWED_STARTS]
        return [each for each in starts if self.state.is_open(each) and not self.proposer.rules_out(each)]

    def _may_run(self, point: Point) -> bool:
        return point not in self.state.closed and not (self._ran[point] and point in self._history.uncounted)

    def _why_none_won(self) -> str:
        if not self.runs:
            if self.state.closed:
                return "every tiling worth trying was withdrawn or has failed; restore one, or free a pin"
            return "no tiling was run: allow at least one trial"
        last = self.runs[-1]
        reason = last.reason or "no reason given"
        if last.outcome is Outcome.OK:
            return (
                "only a checked run can clear a failure or replace a checked time, and none was checked; "
                'have the benchmark compare the output, and report {"time_us": TIME, "correct": true}'
            )
        if last.outcome is Outcome.REJECTED:
            return f"no run gave a time that can be trusted; the last was rejected: {reason}"
        failures = sum(each.outcome not in (Outcome.OK, Outcome.REJECTED) for each in self.runs)
        return (
            f"every tiling tried failed ({failures}), the last as {last.outcome}: "
            f"{reason}; check the kernel, or allow more trials"
        )
