"""A dispatch table: the variants that lose least over some shapes, and the one that serves each shape.

Variants are found and chosen on a sample of the shapes. The chosen ones are then checked and timed at
every shape, and the shapes that fare worse than the sample did join it for another round.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tilewright.analytical.errors import NoTilingError
from tilewright.analytical.operator import Task
from tilewright.analytical.variants import Floats, Rows, Variants
from tilewright.tuner.dispatch.choosing import assign, choose
from tilewright.tuner.dispatch.shapes import Places, Shapes, nearest
from tilewright.tuner.dispatch.times import Stored, Times

_SAMPLED, _SAMPLED_WITHOUT_MODEL, _SCREENED = 384, 128, 96
"""How many shapes the variants are chosen on, and on how many of those the candidates are first screened."""
_SEARCHED, _SEARCH_MARGIN, _SEARCH_KEPT = 32, 0.015, 8
"""How many shapes get a thorough search, and how slow and how many of its tilings are candidates."""
_DRAWN, _MOST_TRIED = 256, 1024
_WALKS, _ROUNDS, _JOINING, _MORE_COUNTS = 2, 12, 8, 4
_SURPRISE, _REFINEMENTS = 0.005, 3
"""Shapes that lose this much more than the sample's worst join it, in up to so many rounds."""
_UNSEEN_SHARE = 0.005
"""The weight that all shapes share evenly, so that spare variants go to shapes that nobody has called."""
_LAST_RESORT = 100.0
"""What is added to the loss of a variant that was refused elsewhere, or that is not robust."""


class Loss(NamedTuple):
    variants: int
    mean: float
    worst: float


@dataclass(frozen=True)
class Table:
    """The arrays after `variants` have a row for each shape."""

    variants: Rows
    assigned: Places
    tilings: Rows
    losses: Floats
    """The time of the shape's variant over that of the best tiling known for the shape, less 1."""
    curve: list[Loss]
    """The loss on the sample, by the number of variants."""
    rivals: list[tuple[int, Rows]]
    """Places of shapes with whole tilings to run there, in the order in which their times would tell most."""
    measured_shapes: int
    is_ranked: bool
    """False if nothing says which tilings are fast, so that the losses mean nothing."""


def make_table(
    variants: Variants, shapes: Shapes, weights: Floats, most: int, stored: Sequence[Stored] = ()
) -> Table:
    """Return a table of at most `most` variants. Raises `NoTilingError` if they cannot serve every shape."""
    return _Search(variants, shapes, weights, most, Times(variants, shapes, stored)).table()


def _distinct(rows: Iterable[Rows]) -> Rows:
    joined = np.vstack(list(rows))
    return joined[np.sort(np.unique(joined, axis=0, return_index=True)[1])]


def _thinned(places: Places, count: int) -> Places:
    return places.take(np.unique(np.linspace(0, len(places) - 1, count).round().astype(int)))


class _Search:
    def __init__(self, variants: Variants, shapes: Shapes, weights: Floats, most: int, times: Times) -> None:
        self._variants, self._shapes, self._times, self._most = variants, shapes, times, most
        self._calls, self._weights = weights, (1 - _UNSEEN_SHARE) * weights + _UNSEEN_SHARE / len(weights)
        self._concern = np.minimum(1.0, self._weights * len(weights) * 1.01)
        self._own: dict[int, Rows] = {}
        """For each sampled shape: its own best tiling, and its best variant."""
        self._best = np.full(len(shapes), np.inf)
        """The least time that any tiling has shown at each shape."""
        self._checked: dict[int, Floats] = {}
        """The times at every shape of some variants, by their places in the pool, which only grows."""
        self._is_ranked = True

    def table(self) -> Table:
        times, shapes = self._times, self._shapes
        sample = shapes.spread(_SAMPLED if times.is_modelled else _SAMPLED_WITHOUT_MODEL, self._weights)
        if times.measured_places:
            sample = np.union1d(sample, _thinned(np.array(times.measured_places), _SAMPLED))
        times.learn_at(sample)
        pool = self._screened(sample) if times.is_modelled else self._unmodelled_candidates(sample)
        for attempt in range(_ROUNDS):
            losses, extra = self._losses(sample, pool)
            weights = self._sample_weights(sample)
            choices = choose(losses + extra, weights, self._concern[sample], self._most + _MORE_COUNTS)
            chosen = choices[: self._most][-1]
            if np.isinf(losses[:, chosen].min(axis=1)).any():
                raise NoTilingError(self._why_unserved(sample, losses, choices))
            penalties, every = self._check_all(sample, pool, chosen, extra)
            least = every[np.arange(len(every)), (every + penalties).argmin(axis=1)]
            limit = (least * self._concern)[sample].max() + _SURPRISE
            surprising = np.setdiff1d(np.flatnonzero(least * self._concern > limit), sample)
            if np.isfinite(least).all() and (attempt >= _REFINEMENTS or not len(surprising)):
                break
            unserved = np.flatnonzero(np.isinf(least))
            joining = _thinned(unserved if len(unserved) else surprising, _JOINING)
            joining = np.union1d(joining, [(least * self._concern).argmax()])
            found = self._candidates(joining, pool, thorough=True)
            sample, pool = np.union1d(sample, joining), _distinct([pool, *found])
        else:
            raise NoTilingError(self._too_few(int(np.isinf(least).argmax())))
        picks = ((each, (losses + extra)[:, each].argmin(axis=1)) for each in choices)
        curve = [(len(each), losses[:, each][np.arange(len(sample)), columns]) for each, columns in picks]
        calls = self._sample_weights(sample, self._calls)
        losses_by_count = [
            Loss(n, float(np.nan_to_num(each) @ calls), float(each.max())) for n, each in curve
        ]
        return self._finished(pool, chosen, every, penalties, sample, losses_by_count)

    def _task(self, place: int) -> Task:
        return self._variants.task_at(self._shapes.sizes[place])

    def _sample_weights(self, sample: Places, weights: Floats | None = None) -> Floats:
        """Return the weight of the shapes that each sampled one is the nearest to."""
        sizes, weights = self._shapes.sizes, self._weights if weights is None else weights
        return np.bincount(nearest(sizes, sizes[sample]), weights, len(sample)).astype(float)

    def _candidates(self, places: Places, pool: Rows | None = None, thorough: bool = False) -> list[Rows]:
        """Return the variants of each shape's best tilings. Raises `NoTilingError` for a shape with none."""
        found = []
        for place in places.tolist():
            task = self._task(place)
            try:
                rows = self._good_tilings(task, pool, thorough)
            except NoTilingError as error:
                raise NoTilingError(f"at {task.shape}, {error}") from None
            found.append(self._variants.of_tilings(task, rows))
            if task.cost():
                self._own[place] = np.array([rows[0], found[-1][0]])
        return found

    def _good_tilings(self, task: Task, pool: Rows | None, thorough: bool) -> Rows:
        space = task.space()
        if cost := task.cost():
            if thorough:
                return cost.prune(_SEARCH_MARGIN, _SEARCH_KEPT).rows
            return np.array([task.parameters.row(cost.estimate().tiling)])
        if self._times.timed and pool is not None and (legal := space.legal(pool)).any():
            return pool[legal]
        if not self._times.timed and (baseline := space.baseline()):
            rows = np.array([task.parameters.row(baseline)])
            if space.prior_us(rows) is None:
                return rows
        if not len(rows := space.sample(_DRAWN, np.random.default_rng(0))):
            raise NoTilingError("no tiling is legal")
        prior_us = space.prior_us(rows)
        return rows if prior_us is None else rows[np.argsort(prior_us, kind="stable")[: _DRAWN // 4]]

    def _unmodelled_candidates(self, sample: Places) -> Rows:
        """Return the tilings that have run well, and others only for the shapes that none of those fits."""
        times, first = self._times, self._task(sample[0])
        ranked = [
            (time_us / times_us.min(), row)
            for _, rows, times_us in times.timed
            for row, time_us in zip(rows, times_us, strict=True)
        ]
        pool = None
        if ranked:
            pool = _distinct(row for _, row in sorted(ranked, key=lambda each: each[0]))[:_MOST_TRIED]
        found = self._candidates(sample if ranked else _thinned(sample, _JOINING), pool)
        self._is_ranked = bool(ranked) or first.space().prior_us(found[0]) is not None
        return _distinct(found)

    def _screened(self, sample: Places) -> Rows:
        """Return the variants worth choosing among: the sample's own, and those near the chosen ones."""
        times = self._times
        searched = self._shapes.spread(_SEARCHED, self._weights)
        thorough = self._candidates(np.unique(sample[np.searchsorted(sample, searched)]), thorough=True)
        rest = self._candidates(np.setdiff1d(sample, list(self._own)))
        measured = [self._variants.of_tilings(task, rows) for task, rows, _ in times.timed]
        few = _thinned(sample, _SCREENED)
        weights, pool = self._sample_weights(few), _distinct([*thorough, *rest, *measured])
        times_us = times.of(few, pool)
        for walk in range(_WALKS + 1):
            costs = _relative(times_us, times_us.min(axis=1)) + self._suspicion(pool)
            choices = choose(costs, weights, self._concern[few], self._most + _MORE_COUNTS)
            if walk == _WALKS:
                break
            near = self._neighbours(few, pool, costs, choices[: self._most][-1])
            if not len(new := _distinct([pool, *near])[len(pool) :]):
                break
            pool, times_us = np.vstack([pool, new]), np.hstack([times_us, times.of(few, new)])
        kept = np.union1d(np.concatenate(choices), costs.argmin(axis=1))
        fastest = [self._variants.of_tilings(task, rows[[us.argmin()]]) for task, rows, us in times.timed]
        return _distinct([pool[kept], *fastest, *(each[1] for each in self._own.values())])

    def _neighbours(self, places: Places, pool: Rows, costs: Floats, chosen: list[int]) -> list[Rows]:
        """Return the variants one move from each chosen one, at the largest shape that it serves."""
        found, serving = [], costs[:, chosen].argmin(axis=1)
        for index, column in enumerate(chosen):
            for place in places[(serving == index) & np.isfinite(costs[:, column])][-1:]:
                task = self._task(place)
                (row,) = self._variants.tilings(self._shapes.sizes[[place]], pool[[column]])
                with suppress(NoTilingError):
                    rows = task.space().neighbours(task.parameters.tiling(row))
                    found.append(self._variants.of_tilings(task, rows))
        return found

    def _suspicion(self, pool: Rows) -> Floats:
        return np.array([_LAST_RESORT * self._times.is_suspect(tuple(each)) for each in pool.tolist()])

    def _own_rows(self, places: Places) -> Rows | None:
        """Return the best tiling and its variant of the nearest sampled shape, to be timed at each shape."""
        if not self._own:
            return None
        known, sizes = np.array(sorted(self._own)), self._shapes.sizes
        rows: Rows = np.array([self._own[each] for each in known])[nearest(sizes[places], sizes[known])]
        return rows

    def _losses(self, sample: Places, pool: Rows) -> tuple[Floats, Floats]:
        """Return each variant's loss at each sampled shape, and what else counts against choosing it."""
        times_us, own_us = np.hsplit(self._times.of(sample, pool, self._own_rows(sample)), [len(pool)])
        penalties = np.tile(self._suspicion(pool), (len(sample), 1))
        if self._variants.can_be_fragile:
            for row, place in enumerate(sample):
                if len(legal := np.flatnonzero(np.isfinite(times_us[row]))):
                    tilings = self._variants.tilings(self._shapes.sizes[[place] * len(legal)], pool[legal])
                    is_robust = self._variants.are_robust(self._task(place), tilings)
                    penalties[row, legal[~is_robust]] += _LAST_RESORT
        trusted_us = np.where(penalties > penalties.min(axis=1, keepdims=True), np.inf, times_us)
        self._best[sample] = np.hstack([self._best[sample, None], trusted_us, own_us[:, :1]]).min(axis=1)
        for place, column in zip(
            sample.tolist() if self._own else (), trusted_us.argmin(axis=1), strict=False
        ):
            self._own[place][1] = pool[column]
        return _relative(times_us, self._best[sample]), penalties

    def _check_all(
        self, sample: Places, pool: Rows, chosen: list[int], extra: Floats
    ) -> tuple[Floats, Floats]:
        """Return the chosen variants' penalties and losses at every shape."""
        every, sizes = np.arange(len(self._shapes)), self._shapes.sizes
        penalties = extra[:, chosen][nearest(sizes, sizes[sample])]
        if self._times.is_modelled:
            # A later round mostly keeps its variants, and a shape's own best does not depend on them.
            if new := [each for each in chosen if each not in self._checked]:
                times_us = self._times.of(every, pool[new], None if self._checked else self._own_rows(every))
                self._best = np.minimum(self._best, times_us[:, len(new) :].min(axis=1, initial=np.inf))
                self._checked.update(zip(new, times_us.T, strict=False))
            times_us = np.column_stack([self._checked[each] for each in chosen])
            self._best = np.minimum(self._best, np.where(penalties > 0, np.inf, times_us).min(axis=1))
        else:
            parts = []
            for part in np.array_split(every, -(-len(every) // 4096)):
                found = self._times.of(part, pool)
                self._best[part] = found.min(axis=1)
                parts.append(found[:, chosen])
            times_us = np.vstack(parts)
        return penalties, _relative(times_us, self._best)

    def _finished(
        self,
        pool: Rows,
        chosen: list[int],
        every: Floats,
        penalties: Floats,
        sample: Places,
        curve: list[Loss],
    ) -> Table:
        columns = assign(every + penalties)
        used, first = np.unique(columns, return_index=True)
        used = used[np.argsort(first)]
        numbers = np.zeros(len(chosen), np.intp)
        numbers[used] = np.arange(len(used))
        variants, assigned, sizes = pool[chosen][used], numbers[columns], self._shapes.sizes
        parts = np.array_split(np.arange(len(sizes)), -(-len(sizes) // 16384))
        return Table(
            variants=variants,
            assigned=assigned,
            tilings=np.vstack(
                [self._variants.tilings(sizes[each], variants[assigned[each]]) for each in parts]
            ),
            losses=every[np.arange(len(every)), columns],
            curve=[each for each in curve if np.isfinite(each.worst)],
            rivals=self._rivals(sample, pool, variants, assigned),
            measured_shapes=len(self._times.measured_places),
            is_ranked=self._is_ranked,
        )

    def _rivals(self, sample: Places, pool: Rows, variants: Rows, assigned: Places) -> list[tuple[int, Rows]]:
        """Return shapes that stand for each variant, with its tiling there and those of its closest rivals.

        Each variant has a turn before any has a second, at the median of its weight and then its quartiles.
        """
        weights, sizes, found = self._sample_weights(sample), self._shapes.sizes, {}
        for share in (0.5, 0.25, 0.75, 0.05, 0.95):
            for number in range(len(variants)):
                if len(served := np.flatnonzero(assigned[sample] == number)):
                    total = np.cumsum(weights[served])
                    found[int(sample[served[np.searchsorted(total, share * total[-1])]])] = number
        rivals, rows = [], _distinct([variants, pool])
        for place, times_us in zip(found, self._times.of(np.array(list(found)), rows), strict=True):
            order = np.argsort(times_us + self._suspicion(rows) * 1e12, kind="stable")
            in_table = order[(order < len(variants)) & (order != found[place])]
            picks = dict.fromkeys([found[place], *in_table[:1], *order[order >= len(variants)][:1]])
            legal = [each for each in picks if np.isfinite(times_us[each])]
            rivals.append((place, self._variants.tilings(sizes[[place] * len(legal)], rows[legal])))
        return rivals

    def _why_unserved(self, sample: Places, losses: Floats, choices: list[list[int]]) -> str:
        if (hopeless := np.isinf(losses.min(axis=1))).any():
            shape = self._task(sample[hopeless.argmax()]).shape
            return f"at {shape}, every candidate was withdrawn or failed on a device; see its history"
        enough = [len(each) for each in choices if np.isfinite(losses[:, each].min(axis=1)).all()]
        unserved = np.isinf(losses[:, choices[: self._most][-1]].min(axis=1))
        return self._too_few(sample[unserved.argmax()], f"at least {enough[0]}" if enough else "more")

    def _too_few(self, place: int, needed: str = "more") -> str:
        return (
            f"found no {self._most} variant{'s' * (self._most > 1)} that can serve every shape, "
            f"{self._task(place).shape} among them; allow {needed} variants, or narrow the ranges"
        )


def _relative(times_us: Floats, best_us: Floats) -> Floats:
    """Return each time over its shape's best, less 1. It is infinite where the time is."""
    best_us = np.where(np.isfinite(best_us), best_us, times_us.min(axis=1))
    return np.asarray(np.maximum(0.0, times_us / np.nan_to_num(best_us, posinf=1.0)[:, None] - 1))
