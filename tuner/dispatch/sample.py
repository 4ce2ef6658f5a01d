"""The sample of shapes on which a table's variants are chosen, with every candidate's time at each."""

from collections.abc import Iterable

import numpy as np

from tilewright.analytical.errors import NoTilingError
from tilewright.analytical.operator import Task
from tilewright.analytical.variants import Floats, Rows, Variants
from tilewright.tuner.dispatch.shapes import Places, Shapes, nearest
from tilewright.tuner.dispatch.times import Times

_SAMPLED, _SAMPLED_WITHOUT_MODEL, _SEARCHED = 384, 128, 8
"""How many shapes are sampled at first, and how many of them get a thorough search."""
_GRAINS = 160
"""How many of the first grains (see `Variants.grain`) are all sampled, since each has its own best block."""
_DRAWN, _DRAWN_AT, _MOST_TRIED = 256, 8, 1024
"""With no cost model: the tilings that are drawn, at how many shapes, and the most taken from runs."""
_ROUGH_FROM = 0.06
"""A candidate that is this much slower than a shape's fastest needs only a rough time there."""
_DEEPENED, _KEPT_RUNS = 16, 3
"""How many of the worst shapes are searched again, and how many of a problem's runs are candidates."""
_PAIRS = 1 << 14
"""How many pairs of a shape and a variant are checked for skew at once."""
_LAST_RESORT = 100.0
"""What is added to the loss of a variant that was refused elsewhere, or that is not robust."""


def distinct(rows: Iterable[Rows]) -> Rows:
    joined = np.vstack(list(rows))
    return joined[np.sort(np.unique(joined, axis=0, return_index=True)[1])]


def thinned(places: Places, count: int) -> Places:
    return places.take(np.unique(np.linspace(0, len(places) - 1, count).round().astype(int)))


def relative(times_us: Floats, best_us: Floats) -> Floats:
    """Return each time over its shape's best, less 1. It is infinite where the time is."""
    best_us = np.where(np.isfinite(best_us), best_us, times_us.min(axis=1))
    return np.asarray(np.maximum(0.0, times_us / np.nan_to_num(best_us, posinf=1.0)[:, None] - 1))


def _by_grain(sizes: Rows, grain: int, drawn: Places) -> Places:
    """Return the first shape of each small grain, and the drawn shapes that add a grain or are tiny."""
    grains = (sizes - 1) // grain
    firsts = np.unique(grains, return_index=True)[1][:_GRAINS]
    if len(firsts) < _GRAINS:
        return np.union1d(firsts, drawn)
    return np.union1d(firsts, drawn[(grains[drawn] > grains[firsts[-1]]) | (grains[drawn] < 2)])


class Sample:
    """Shapes and candidate variants, both of which only grow. A candidate keeps its place in `pool`.

    Adding a shape that has no legal tiling raises `NoTilingError`.
    """

    def __init__(self, variants: Variants, shapes: Shapes, weights: Floats, times: Times) -> None:
        self._variants, self._shapes, self._times = variants, shapes, times
        self.places: Places = np.empty(0, np.intp)
        self.pool: Rows = np.empty((0, len(variants.task.parameters.names)), np.int64)
        self.is_ranked = True
        """False if nothing says which tilings are fast."""
        self._times_us, self._penalties, self._own_us = np.empty((0, 0)), np.empty((0, 0)), np.empty(0)
        self._own: Rows = self.pool
        """With a cost model, the best tiling that a search found for each shape."""
        places = shapes.spread(_SAMPLED if times.is_modelled else _SAMPLED_WITHOUT_MODEL, weights)
        is_by_grain = variants.grain > 1 and len(shapes.varying) == 1 and shapes.along == 0
        self._stands_for_all = is_by_grain and not variants.can_be_fragile
        """Whether a shape's best tiling is much like that of the nearest sampled one."""
        if is_by_grain:
            places = _by_grain(shapes.sizes[:, 0], variants.grain, shapes.spread(_SAMPLED // 2, weights))
        if times.measured_places:
            places = np.union1d(places, thinned(np.array(times.measured_places), _SAMPLED))
        times.learn_at(places)
        if times.is_modelled:
            searched = thinned(places, _SEARCHED)
            self._add_searched(places, np.isin(places, searched))
            self._add_variants(self._measured_variants())
        else:
            self._add(places, self._first_without_model(places))

    def task_at(self, place: int) -> Task:
        return self._variants.task_at(self._shapes.sizes[place])

    @property
    def best_us(self) -> Floats:
        """The least time that any trusted tiling has at each shape."""
        return np.asarray(np.minimum(self._own_us, self._trusted_us().min(axis=1)))

    @property
    def penalties(self) -> Floats:
        """What counts against each candidate at each shape, beside its loss. Some legal one has none."""
        legal = np.where(np.isfinite(self._times_us), self._penalties, 2 * _LAST_RESORT)
        return np.asarray(np.maximum(0.0, self._penalties - legal.min(axis=1, keepdims=True)))

    def losses(self) -> Floats:
        """Return each candidate's loss at each shape."""
        return relative(self._times_us, self.best_us)

    def nearest(self) -> Places:
        """Return, for every shape of the table, the row of the nearest sampled one."""
        sizes, grain = self._shapes.sizes, self._variants.grain
        if grain > 1:  # one more size, which draws the shapes of a grain together
            sizes = np.column_stack([sizes, -(-sizes[:, 0] // grain) * grain])
        return nearest(sizes, sizes[self.places])

    def likely_best(self, places: Places, nearest: Places) -> Rows:
        """Return a few rows for each of some shapes, given the row of the sampled shape nearest to each.

        They are that one's own best tiling and best candidate and, where those may not carry over, the
        shape's own estimate.
        """
        rows = [self._own[nearest], self.pool[self._trusted_us().argmin(axis=1)][nearest]]
        if not self._stands_for_all:
            rows.append(self._variants.estimates(self._shapes.sizes[places], rows[0]))
        return np.stack(rows, axis=1)

    def suspicion(self, rows: Rows) -> Floats:
        """Return the penalty that each variant has at every shape."""
        return np.array([_LAST_RESORT * self._times.is_suspect(tuple(each)) for each in rows.tolist()])

    def fragility(self, places: Places, variants: Rows, times_us: Floats) -> Floats:
        """Return the penalty of each variant that is legal at a shape, but does not stand up to skew there.

        The arguments are those of `Times.of`, and its result.
        """
        penalties = np.zeros(times_us.shape)
        if self._variants.can_be_fragile:
            rows = np.broadcast_to(variants, (*times_us.shape, variants.shape[-1]))
            legal = np.argwhere(np.isfinite(times_us))
            for start in range(0, len(legal), _PAIRS):
                at, columns = legal[start : start + _PAIRS].T
                sizes = self._shapes.sizes[places[at]]
                is_robust = self._variants.are_robust(sizes, self._variants.tilings(sizes, rows[at, columns]))
                penalties[at, columns] = _LAST_RESORT * ~is_robust
        return penalties

    def add_shapes(self, places: Places) -> None:
        """Add some shapes, and the variants of their best tilings."""
        places = np.setdiff1d(places, self.places)
        if len(places) and self._times.is_modelled:
            self._add_searched(places, np.ones(len(places), bool))
        elif len(places):
            self._add(places, [self._tilings_without_model(each, self.pool) for each in places.tolist()])

    def deepen(self, chosen: list[int], concern: Floats) -> None:
        """Search thoroughly at the shapes that fare worst, where a still better tiling would matter most."""
        feared = (self.losses() + self.penalties)[:, chosen].min(axis=1) * concern
        rows = np.argsort(-feared, kind="stable")[:_DEEPENED]
        self._own[rows], self._own_us[rows], found = self._searched(self.places[rows], [True] * len(rows))
        self._add_variants(found)

    def _trusted_us(self) -> Floats:
        return np.where(self.penalties > 0, np.inf, self._times_us)

    def _add_searched(self, places: Places, is_thorough: Iterable[bool]) -> None:
        own, own_us, found = self._searched(places, is_thorough)
        self._own = np.vstack([self._own, own])
        self._add(places, found, own_us)

    def _searched(self, places: Places, is_thorough: Iterable[bool]) -> tuple[Rows, Floats, list[Rows]]:
        """Return each shape's best tiling, its time, and the variants of its good tilings."""
        own, found = [], []
        for place, thorough in zip(places.tolist(), is_thorough, strict=True):
            task = self.task_at(place)
            try:
                rows = self._variants.good_tilings(task, thorough)
            except NoTilingError as error:
                raise NoTilingError(f"at {task.shape}, {error}") from None
            own.append(rows[:1])
            if place in self._times.refused:  # the best ones may all be barred
                rows = np.vstack([rows, task.space().neighbours(task.parameters.tiling(rows[0]))])
            found.append(self._variants.of_tilings(task, rows))
        return np.vstack(own), self._times.of(places, np.array(own))[:, 0], found

    def _measured_variants(self) -> list[Rows]:
        """Return the variants of the fastest few tilings that ran at each problem."""
        fastest = ((task, rows[np.argsort(us)[:_KEPT_RUNS]]) for task, rows, us in self._times.timed)
        return [self._variants.of_tilings(task, rows) for task, rows in fastest]

    def _add(self, places: Places, variants: list[Rows], own_us: Floats | None = None) -> None:
        times_us, penalties = self._timed(places, self.pool)
        self.places = np.append(self.places, places)
        self._own_us = np.append(self._own_us, np.full(len(places), np.inf) if own_us is None else own_us)
        self._times_us = np.vstack([self._times_us, times_us])
        self._penalties = np.vstack([self._penalties, penalties])
        self._add_variants(variants)

    def _add_variants(self, variants: list[Rows]) -> None:
        new = distinct([self.pool, *variants])[len(self.pool) :]
        times_us, penalties = self._timed(self.places, new)
        self.pool = np.vstack([self.pool, new])
        self._times_us = np.hstack([self._times_us, times_us])
        self._penalties = np.hstack([self._penalties, penalties])

    def _timed(self, places: Places, rows: Rows) -> tuple[Floats, Floats]:
        """Return the times and the penalties of some variants at some shapes."""
        penalties = np.tile(self.suspicion(rows), (len(places), 1))
        if not len(rows):
            return penalties, penalties
        times_us = self._times.of(places, rows, np.inf if self._variants.can_be_fragile else _ROUGH_FROM)
        return times_us, penalties + self.fragility(places, rows, times_us)

    def _first_without_model(self, places: Places) -> list[Rows]:
        """Return the tilings that have run well, and others only for the shapes that none of those fits."""
        ranked = [
            (time_us / times_us.min(), row)
            for _, rows, times_us in self._times.timed
            for row, time_us in zip(rows, times_us, strict=True)
        ]
        if ranked:
            ran = distinct(row for _, row in sorted(ranked, key=lambda each: each[0]))[:_MOST_TRIED]
            return [self._tilings_without_model(each, ran) for each in places.tolist()]
        found = [self._tilings_without_model(each, self.pool) for each in thinned(places, _DRAWN_AT).tolist()]
        self.is_ranked = self.task_at(places[0]).space().prior_us(found[0]) is not None
        return found

    def _tilings_without_model(self, place: int, ran: Rows) -> Rows:
        task = self.task_at(place)
        space = task.space()
        if self._times.timed and (legal := space.legal(ran)).any():
            return ran[legal]
        if not self._times.timed and (baseline := space.baseline()):
            rows = np.array([task.parameters.row(baseline)])
            if space.prior_us(rows) is None:
                return rows
        try:
            if not len(rows := space.sample(_DRAWN, np.random.default_rng(0))):
                raise NoTilingError("no tiling is legal")
        except NoTilingError as error:
            raise NoTilingError(f"at {task.shape}, {error}") from None
        prior_us = space.prior_us(rows)
        return rows if prior_us is None else rows[np.argsort(prior_us, kind="stable")[: _DRAWN // 4]]
