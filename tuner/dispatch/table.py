"""A dispatch table: the variants that lose least over some shapes, and the one that serves each shape.

Variants are found and chosen on a sample of the shapes. The chosen ones are then checked and timed at
every shape, and the shapes that fare worse than the sample did join it for another round.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tilewright.analytical.errors import NoTilingError
from tilewright.analytical.variants import Floats, Rows, Variants
from tilewright.tuner.dispatch.choosing import Choice, assign
from tilewright.tuner.dispatch.sample import Sample, distinct, relative, thinned
from tilewright.tuner.dispatch.shapes import Places, Shapes
from tilewright.tuner.dispatch.times import Stored, Times

_ROUNDS, _JOINING, _MORE_COUNTS = 12, 8, 8
_SURPRISE, _REFINEMENTS = 0.002, 3
"""Shapes that lose this much more than the sample's worst join it, in up to so many rounds."""
_PART = 4096
"""How many shapes are worked on at once."""
_UNSEEN_SHARE = 0.005
"""The weight that all shapes share evenly, so that spare variants go to shapes that nobody has called."""
_WORST_WEIGHT, _LEARNT_WORST_WEIGHT = 1.0, 0.12
"""How much the worst loss counts beside the mean. Among learnt times, the worst is largely noise."""


class Loss(NamedTuple):
    variants: int
    mean: float
    worst: float


@dataclass(frozen=True)
class Table:
    """`assigned`, `tilings`, `settings` and `losses` have a row for each shape."""

    variants: Rows
    assigned: Places
    tilings: Rows
    settings: dict[str, Rows]
    losses: Floats
    """The time of the shape's variant over that of the best tiling known for the shape, less 1."""
    fragile: Places
    """The places of the shapes whose variant does not stand up to skewed groups."""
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


class _Checked(NamedTuple):
    """How some variants fare, with a row for each shape. The last two are penalties."""

    losses: Floats
    suspicion: Floats
    fragility: Floats

    @property
    def costs(self) -> Floats:
        return self.losses + self.suspicion + self.fragility

    def served(self, columns: Places | None = None) -> "_Checked":
        """Return the values of one variant for each shape: by default, the one that costs least."""
        columns = self.costs.argmin(axis=1) if columns is None else columns
        return _Checked(*(each[np.arange(len(each)), columns] for each in self))


class _Search:
    def __init__(self, variants: Variants, shapes: Shapes, weights: Floats, most: int, times: Times) -> None:
        self._variants, self._shapes, self._times, self._most = variants, shapes, times, most
        self._calls, self._weights = weights, (1 - _UNSEEN_SHARE) * weights + _UNSEEN_SHARE / len(weights)
        self._concern = np.minimum(1.0, self._weights * len(weights) * 1.01)
        self._sample = Sample(variants, shapes, self._weights, times)
        self._nearest = self._sample.nearest()
        self._best_us = np.full(len(shapes), np.inf)
        """The least time that any tiling has shown at each shape."""
        self._checked: dict[int, Floats] = {}
        """The times and the fragility at every shape of some candidates, by their places in the pool."""
        self._parts = np.array_split(np.arange(len(shapes)), -(-len(shapes) // _PART))

    def table(self) -> Table:
        sample = self._sample
        chosen = self._choice().best(self._most)[-1]
        if self._times.is_modelled:
            sample.deepen(chosen, self._concern[sample.places])
            self._best_us = np.concatenate(list(map(self._likely_best_us, self._parts)))
        for attempt in range(_ROUNDS):
            choice = self._choice()
            choices = choice.best(self._most, chosen)
            chosen, choices = choices[-1], choice.extended(choices, self._most + _MORE_COUNTS)
            if np.isinf(sample.losses()[:, chosen].min(axis=1)).any():
                raise NoTilingError(self._why_unserved(choices, chosen))
            checked = self._check_all(chosen)
            served = checked.served()
            joining = self._joining(served, attempt)
            if np.isfinite(served.losses).all() and (not len(joining) or attempt == _ROUNDS - 1):
                return self._finished(chosen, checked, self._curve(choices))
            sample.add_shapes(joining)
            self._nearest = sample.nearest()
        raise NoTilingError(self._too_few(int(np.isinf(served.losses).argmax())))

    def _joining(self, served: _Checked, attempt: int) -> Places:
        """Return shapes that the sample did not foresee: unserved ones, else fragile and surprising ones."""
        sampled, feared = self._sample.places, served.losses * self._concern
        if len(unserved := np.flatnonzero(np.isinf(served.losses))):
            return thinned(unserved, _JOINING)
        surprising = np.flatnonzero(feared > feared[sampled].max() + _SURPRISE)
        groups = (
            [surprising, np.array([feared.argmax()])] if len(surprising) and attempt < _REFINEMENTS else []
        )
        # If the variants are too few to be robust at the sample, more shapes will not make them so.
        if served.fragility.any() and not served.fragility[sampled].any():
            groups.append(np.flatnonzero(served.fragility))
        return np.concatenate([sampled[:0], *(thinned(each, _JOINING) for each in groups)])

    def _sample_weights(self, weights: Floats) -> Floats:
        """Return the weight of the shapes that each sampled one is the nearest to."""
        return np.bincount(self._nearest, weights, len(self._sample.places)).astype(float)

    def _choice(self) -> Choice:
        sample, weight = self._sample, _WORST_WEIGHT if self._times.is_modelled else _LEARNT_WORST_WEIGHT
        weights = self._sample_weights(self._weights)
        return Choice(sample.losses() + sample.penalties, weights, weight * self._concern[sample.places])

    def _curve(self, choices: list[list[int]]) -> list[Loss]:
        losses, calls, curve = self._sample.losses(), self._sample_weights(self._calls), []
        costs = losses + self._sample.penalties
        for columns in choices:
            picks = costs[:, columns].argmin(axis=1)
            served = losses[:, columns][np.arange(len(losses)), picks]
            if np.isfinite(served).all():
                curve.append(Loss(len(columns), float(served @ calls), float(served.max())))
        return curve

    def _check_all(self, chosen: list[int]) -> _Checked:
        """Return how the chosen variants fare at every shape."""
        sample = self._sample
        suspicion = np.tile(sample.suspicion(sample.pool[chosen]), (len(self._shapes), 1))
        if not self._times.is_modelled:
            times_us = np.empty(suspicion.shape)
            for part in self._parts:
                found = self._times.of(part, sample.pool)
                self._best_us[part], times_us[part] = found.min(axis=1), found[:, chosen]
            return _Checked(relative(times_us, self._best_us), suspicion, np.zeros(times_us.shape))
        # A later round mostly keeps its variants.
        if new := [each for each in chosen if each not in self._checked]:
            found = np.hstack([self._timed(part, sample.pool[new]) for part in self._parts])
            self._checked.update(zip(new, found.transpose(2, 0, 1), strict=True))
        times_us, fragility = np.stack([self._checked[each] for each in chosen], axis=2)
        trusted_us = np.where(suspicion + fragility > 0, np.inf, times_us)
        self._best_us = np.minimum(self._best_us, trusted_us.min(axis=1))
        self._best_us[sample.places] = np.minimum(self._best_us[sample.places], sample.best_us)
        return _Checked(relative(times_us, self._best_us), suspicion, fragility)

    def _timed(self, places: Places, variants: Rows) -> Floats:
        """Return two matrices: the times of some variants at some shapes, and their fragility."""
        times_us = self._times.of(places, variants)
        return np.stack([times_us, self._sample.fragility(places, variants, times_us)])

    def _likely_best_us(self, places: Places) -> Floats:
        """Return each shape's least time with the tilings that are likely to be its best."""
        times_us, fragility = self._timed(places, self._sample.likely_best(places, self._nearest[places]))
        return np.asarray(np.where(fragility > 0, np.inf, times_us).min(axis=1))

    def _finished(self, chosen: list[int], checked: _Checked, curve: list[Loss]) -> Table:
        columns = assign(checked.costs)
        served = checked.served(columns)
        used, first = np.unique(columns, return_index=True)
        used = used[np.argsort(first)]
        numbers = np.zeros(len(chosen), np.intp)
        numbers[used] = np.arange(len(used))
        variants, assigned, sizes = self._sample.pool[chosen][used], numbers[columns], self._shapes.sizes
        tilings = [self._variants.tilings(sizes[part], variants[assigned[part]]) for part in self._parts]
        settings = list(map(self._variants.settings, (sizes[part] for part in self._parts), tilings))
        return Table(
            variants=variants,
            assigned=assigned,
            tilings=np.vstack(tilings),
            settings={name: np.concatenate([each[name] for each in settings]) for name in settings[0]},
            losses=served.losses,
            fragile=np.flatnonzero(served.fragility),
            curve=curve,
            rivals=self._rivals(variants, assigned),
            measured_shapes=len(self._times.measured_places),
            is_ranked=self._sample.is_ranked,
        )

    def _rivals(self, variants: Rows, assigned: Places) -> list[tuple[int, Rows]]:
        """Return shapes that stand for each variant, with its tiling there and those of its closest rivals.

        Each variant has a turn before any has a second, at the median of its weight and then its quartiles.
        """
        order = np.argsort(self._sample.places)
        sample, weights = self._sample.places[order], self._sample_weights(self._weights)[order]
        sizes, found = self._shapes.sizes, {}
        for share in (0.5, 0.25, 0.75, 0.05, 0.95):
            for number in range(len(variants)):
                if len(served := np.flatnonzero(assigned[sample] == number)):
                    total = np.cumsum(weights[served])
                    found[int(sample[served[np.searchsorted(total, share * total[-1])]])] = number
        rivals, rows = [], distinct([variants, self._sample.pool])
        suspicion = self._sample.suspicion(rows)
        for place, times_us in zip(found, self._times.of(np.array(list(found)), rows), strict=True):
            order = np.argsort(times_us + suspicion * 1e12, kind="stable")
            in_table = order[(order < len(variants)) & (order != found[place])]
            picks = dict.fromkeys([found[place], *in_table[:1], *order[order >= len(variants)][:1]])
            legal = [each for each in picks if np.isfinite(times_us[each])]
            rivals.append((place, self._variants.tilings(sizes[[place] * len(legal)], rows[legal])))
        return rivals

    def _why_unserved(self, choices: list[list[int]], chosen: list[int]) -> str:
        sample, losses = self._sample.places, self._sample.losses()
        if (hopeless := np.isinf(losses.min(axis=1))).any():
            shape = self._sample.task_at(sample[hopeless.argmax()]).shape
            return f"at {shape}, every candidate was withdrawn or failed on a device; see its history"
        enough = [len(each) for each in choices if np.isfinite(losses[:, each].min(axis=1)).all()]
        unserved = np.isinf(losses[:, chosen].min(axis=1))
        return self._too_few(sample[unserved.argmax()], f"at least {enough[0]}" if enough else "more")

    def _too_few(self, place: int, needed: str = "more") -> str:
        return (
            f"found no {self._most} variant{'s' * (self._most > 1)} that can serve every shape, "
            f"{self._sample.task_at(place).shape} among them; allow {needed} variants, or narrow the ranges"
        )
