"""Which of a problem's stored results is the best."""

import json
import re
from collections.abc import Sequence
from typing import NamedTuple

from tilewright.analytical.evidence import Evidence

EVIDENCE_RANK = {evidence.value: rank for rank, evidence in enumerate(Evidence)}


class Stored(NamedTuple):
    """A row of `results` as far as a lookup needs it, and then its `Verdict`, if it has one."""

    id: int
    evidence: str
    toolchain: str
    identity: str
    cache: str
    checked: bool
    time_us: float
    supersedes: int
    document: str
    task_key: str
    tiling_key: str
    rules: str | None
    state: str
    reason: str
    needs: str | None

    @property
    def setting(self) -> tuple[str, str, str, str]:
        return self.evidence, self.toolchain, self.identity, self.cache

    def is_stale(self, model_version: str) -> bool:
        return self.evidence == Evidence.SIMULATED and self.toolchain != model_version


class Filters(NamedTuple):
    """The parts of a setting that a result must have. None matches anything."""

    evidence: str | None = None
    toolchain: str | None = None
    label: str | None = None
    cache: str | None = None

    def admit(self, result: Stored) -> bool:
        return all(want is None or want == has for want, has in zip(self, result.setting, strict=True))


ANY = Filters()


def best_of(results: Sequence[Stored], model_version: str, filters: Filters = ANY) -> Stored | None:
    """Return the winner of the best setting: the strongest evidence, then current, checked and newest."""
    if filters != ANY:
        results = [each for each in results if filters.admit(each)]
    if len(results) < 2:
        return results[0] if results else None
    settings: dict[tuple[str, ...], list[Stored]] = {}
    for each in results:
        settings.setdefault(each.setting, []).append(each)

    def standing(rivals: list[Stored]) -> tuple[object, ...]:
        winner = _winner(rivals)
        # A model version is a digest, with no order: it is either the current one or stale.
        version = () if winner.evidence == Evidence.SIMULATED else _version_order(winner.toolchain)
        return (
            EVIDENCE_RANK[winner.evidence],
            not winner.is_stale(model_version),
            winner.checked,
            winner.cache == "cold",
            version,
            max(each.id for each in rivals),
        )

    return _winner(max(settings.values(), key=standing))


def nearest_of(results: Sequence[Stored], model_version: str, filters: Filters = ANY) -> Stored | None:
    """Return `best_of`, or else what was tuned before an upgrade: another toolchain, then another label.

    A toolchain newer than the one asked for is never offered: its tiling may need what the older one lacks.
    """
    if (exact := best_of(results, model_version, filters)) or filters == ANY:
        return exact
    if filters.toolchain is not None:
        newest = _version_order(filters.toolchain)
        results = [
            each
            for each in results
            if each.evidence == Evidence.SIMULATED or _version_order(each.toolchain) <= newest
        ]
    filters = filters._replace(toolchain=None)
    same_label = best_of(results, model_version, filters)
    return same_label or best_of(results, model_version, filters._replace(label=None))


def _winner(rivals: list[Stored]) -> Stored:
    """Return a setting's fastest result that no later search judged again. Ties keep the incumbent."""
    ranked = sorted(rivals, key=lambda each: (not each.checked, each.time_us, each.id))
    newest_first = sorted(rivals, key=lambda each: -each.id)
    return next(each for each in ranked if not is_superseded(each, newest_first))


def is_superseded(result: Stored, others: Sequence[Stored]) -> bool:
    """Whether a later search in its setting could have chosen its tiling, and was checked as well."""
    return any(
        later.id > result.id <= later.supersedes
        and later.checked >= result.checked
        and later.setting == result.setting
        and (later.task_key == result.task_key or _could_choose(later, result))
        for later in others
    )


def _could_choose(later: Stored, result: Stored) -> bool:
    search, tiling = json.loads(later.document), json.loads(result.document)["tiling"]
    allowed = result.needs is not None and set(result.needs.split(",")) <= {"", *search["allow"]}
    return allowed and search["pins"].items() <= tiling.items()


def _version_order(version: str) -> tuple[tuple[int, int, str], ...]:
    """Return a sort key by which 9.10 follows 9.9, and 8.0.0 follows 8.0.RC1 and 8.0.0.alpha1."""
    parts = re.findall(r"[0-9]{1,18}|[a-z]+", version.lower().removeprefix("v"))
    return (*((2, int(part), "") if part.isdigit() else (0, 0, part) for part in parts), (1, 0, ""))
