"""The choice of a batch for a replica, and of a replica among layouts."""

import math
from collections.abc import Iterable

from tilewright.analytical.capacity.costs import Cost
from tilewright.analytical.capacity.serving import GROUP_WAIT, Point, Replica

MAX_GROUP_BATCH = 1024
"""The most sequences that a plan gives one attention group of its own accord."""
_FIRST_GUESS = 24
_GUESSES = 6
"""After this many, the search halves its interval, which bounds its work whatever the latencies do."""


def best_batch(replica: Replica) -> Point:
    """Return the point at the given batch, else at the largest that keeps the limits, else a late one."""
    demand, groups = replica.demand, replica.groups
    if demand.batch:
        return replica.at(demand.batch)
    most = min(replica.max_batch // groups, MAX_GROUP_BATCH)
    if demand.phase == "prefill":
        # More prompts than fill one pass only wait for each other.
        most = min(most, max(demand.prefill_batch, demand.chunk_tokens // demand.prompt))
    if not (demand.max_ttft_ms or demand.max_tpot_ms):
        return replica.at(most * groups)
    best = latest = _first_on_time(replica, most)
    if best.lateness > 1:
        return best
    guess, guesses = _FIRST_GUESS, 0
    while (kept := best.batch // groups) < most:
        size = min(max(guess, kept + 1), most) if guesses < _GUESSES else (kept + most + 1) // 2
        point = replica.at(size * groups)
        if point.lateness <= 1:
            best = point
        else:
            most = size - 1
        guess, guesses, latest = _reach(latest, point) // groups, guesses + 1, point
    return best


def _first_on_time(replica: Replica, most: int) -> Point:
    """Return the point at a small batch that keeps the limits, else the least late one that was tried.

    The least batch need not be the quickest: attention groups wait less for the busiest one as each gets
    more sequences. All else grows with the batch, so there is no hope once a point is late without that wait.
    """
    best = point = replica.at(replica.groups)
    while point.lateness > 1 and (size := point.batch // replica.groups) < most:
        lines = [each for each in point.decode.lines if each.name != GROUP_WAIT]
        if point._replace(decode=Cost.of(lines)).lateness > 1:
            break
        point = replica.at(min(most, size + max(1, size // 4)) * replica.groups)
        best = min(best, point, key=lambda each: each.lateness)
    return best


def _reach(first: Point, second: Point) -> int:
    """Return the batch that reaches the first limit, if latencies follow the line through two points."""
    reach = 2.0 * MAX_GROUP_BATCH * second.replica.groups
    for (before, _), (ms, limit) in zip(first.limited.values(), second.limited.values(), strict=True):
        if (slope := (ms - before) / (second.batch - first.batch)) > 0:
            reach = min(reach, second.batch + (limit - ms) / slope)
    return math.floor(reach)


def choose(replicas: Iterable[Replica]) -> Point | None:
    """Return the best point within the limits, else the least late one, or None if nothing fits.

    `replicas` are ordered by their chips, fewest first.
    """
    best: Point | None = None
    late = []
    for replica in replicas:
        if best and replica.chips > best.standing[0]:
            break
        if not replica.fits:
            continue
        if (point := best_batch(replica)).lateness > 1:
            late.append(point)
        elif best is None or point.standing < best.standing:
            best = point
    return best or min(late, key=lambda each: each.lateness, default=None)
