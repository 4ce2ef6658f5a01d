"""Features of a kernel that has no model, derived from its parameters' values and never from their names.

Hardware reacts to a parameter's size, to products and ratios of parameters (the area of a tile, the elements
for each thread), to alignment, and to how a parameter cuts a size of the shape. Every such feature is
offered, and the runs decide which ones matter.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.analytical.operator import Task
from tilewright.tuner.sampling.features import Families, Features, Floats, Prior, Rows, octaves, softened

_CLIFF = 0.6
_BOWL, _BOWL_DOUBT = 0.1, 0.06
"""What each parameter is expected to cost at the ends of its range. People centre a list on good values."""
_COST_TRUST, _COST_DOUBT = 0.6, 0.3
"""The share of a declared cost's differences that is expected to be real, and its standard deviation."""
_MOST_STEPS, _MOST_PAIRED, _MOST_CUTTING, _MOST_NAMES = 8, 8, 6, 32
_LEAST_EXTENT = 16
"""A parameter whose values all lie below this is a count, and is not taken to cut a shape."""
_ALIGNMENTS = 1 << np.arange(1, 11)
_FAMILY_FREEDOM, _KIND_FREEDOM = 0.6, 0.8
"""Standard deviations of the log weight of one family, and of all the families of one kind together."""

# The usual weights in `Features.place`:
_SIZE, _STEPS, _NAME, _PAIR, _ODDNESS, _TILES, _PADDING = 0.5, 0.05, 0.25, 0.2, 0.05, 0.04, 0.04
_ROUGHER_ALONE = 2.5
"""The factor on the weights of steps and pairs for a lone task, whose few runs cannot raise them."""
# The usual sizes of `Features.effects`, as standard deviations of log time:
_TREND, _WANDER, _PAIR_WANDER, _TWIST, _ALIGNED, _PADDED, _NAMED = 0.05, 0.04, 0.02, 0.03, 0.02, 0.1, 0.1
_SHARED, _LOCAL, _QUIRK, _LOCAL_EFFECTS, _LOCAL_PLACE = 0.3, 0.15, 0.015, 0.3, 1.0


class _Values(NamedTuple):
    """What all features are worked out from."""

    rows: Rows
    centred: Floats
    """Octaves from the middle of the range: of each ordered parameter, then of each declared feature."""
    tiles: Floats
    """For each size and each parameter that may cut it, the log of the number of pieces."""
    padding: Floats
    """Likewise, the log of the padded size over the size."""
    log_cost: Floats


class _Kind(NamedTuple):
    """Families of features that are worked out alike."""

    columns: Callable[[_Values], NDArray[np.float64] | NDArray[np.bool_]]
    families: Sequence[int] | NDArray[np.intp]
    """Columns with the same number form one family."""
    weight: float


def _declared(task: Task, rows: Rows) -> Floats:
    """Return the features that the kernel declares, with zero for any that cannot be worked out."""
    features = task.space().features(rows)
    return np.empty((len(rows), 0)) if features is None else np.nan_to_num(features, posinf=0, neginf=0)


def _log_cost(task: Task, rows: Rows) -> Floats:
    """Return the log of the declared cost. One that is no positive number counts as the greatest."""
    cost = task.space().prior_us(rows)
    if cost is None or not (usable := np.isfinite(cost) & (cost > 0)).any():
        return np.zeros(len(rows))
    return np.asarray(np.log(np.where(usable, cost, cost[usable].max())))


def _families(kinds: Sequence[_Kind]) -> Families:
    numbered = [np.unique(each.families, return_inverse=True) for each in kinds]
    counts = [len(names) for names, _ in numbered]
    starts, kind = np.cumsum([0, *counts[:-1]]), np.repeat(np.arange(len(kinds)), counts)
    of_column = np.concatenate([start + places for start, (_, places) in zip(starts, numbered, strict=True)])
    links = np.vstack([_FAMILY_FREEDOM * np.eye(len(kind)), _KIND_FREEDOM * np.eye(len(kinds))[:, kind]])
    return Families(of_column, np.array([each.weight for each in kinds])[kind], links)


class SpaceFeatures:
    """`samples` holds a spread of legal tilings for each of some tasks. They set the scales."""

    def __init__(self, samples: Mapping[Task, Rows]) -> None:
        task, rows = next(iter(samples)), np.concatenate(list(samples.values()))
        named = [each.is_category or bool(each.choices) for each in task.parameters.fields]
        self._cheapest = {each: _log_cost(each, drawn).min() for each, drawn in samples.items()}
        declared = np.concatenate([_declared(*each) for each in samples.items()])
        values = [np.unique(column) for column in rows.T]
        varied = [index for index, each in enumerate(values) if len(each) > 1]
        self._ordered = [each for each in varied if not named[each]]
        self._is_logged = (declared > 0).all(axis=0)
        self._declared_scale = np.maximum(np.ptp(declared, axis=0), 1e-9) / 2
        levels = self._levels(rows, declared)
        self._middle = (levels.min(axis=0) + levels.max(axis=0)) / 2
        self._spans = np.maximum(np.ptp(levels, axis=0), 0.01)
        # A short range, such as of buffers, counts for more than its octaves, but for less than a long one.
        self._to_unit = 1 / np.sqrt(self._spans)
        sized = [each for each in self._ordered if values[each][0] > 0 and len(values[each]) > 2]
        widest = sorted(sized, key=lambda each: values[each][0] / values[each][-1])
        self.extents = [each for each in widest if values[each][-1] >= _LEAST_EXTENT][:_MOST_CUTTING]
        """The parameters that may cut a shape."""
        self._smallest_extents = rows[:, self.extents].min(axis=0)

        roughness = _ROUGHER_ALONE if len(samples) == 1 else 1
        steps, step_families = self._steps(levels - self._middle)
        names = self._names([(each, values[each]) for each in varied if named[each]])
        paired = [self._ordered.index(each) for each in widest[:_MOST_PAIRED]]
        pair_place, pair_effects = self._pairs(paired)
        odd_place, odd_effects = self._alignments(rows, sized)
        each_level, each_cut = range(levels.shape[1]), range(len(task.sizes) * len(self.extents))
        self._place = [
            _Kind(self._units, each_level, _SIZE),
            _Kind(steps, step_families, _STEPS * roughness),
            names._replace(weight=_NAME),
            _Kind(lambda v: v.tiles / 2, each_cut, _TILES),
            _Kind(lambda v: v.padding / 2, each_cut, _PADDING),
            *(each._replace(weight=each.weight * roughness) for each in pair_place),
            *odd_place,
        ]
        self._effects = [
            _Kind(self._units, each_level, _TREND**2),
            _Kind(lambda v: np.square(self._units(v)), each_level, _BOWL_DOUBT**2),
            _Kind(steps, step_families, _WANDER**2),
            names._replace(weight=_NAMED**2),
            _Kind(lambda v: v.padding, each_cut, _PADDED**2),
            _Kind(lambda v: v.log_cost[:, None], [0], _COST_DOUBT**2),
            *pair_effects,
            *odd_effects,
        ]
        effects, place = _families(self._effects), _families(self._place)
        self.prior = Prior(
            effects, place, _SHARED, _LOCAL, _QUIRK, _LOCAL_EFFECTS, _LOCAL_PLACE, _CLIFF, is_modelled=False
        )

    def describe(self, task: Task, rows: Rows) -> Features:
        sizes = np.maximum(task.sizes, 1)[None, :, None]
        extents = np.maximum(rows[:, None, self.extents], 1)
        tiles, cuts = np.ceil(sizes / extents), (len(rows), sizes.shape[1] * len(self.extents))
        # A size under the smallest extent pads every tiling, which says nothing of any one.
        padding = np.log2(tiles * extents / np.maximum(sizes, self._smallest_extents))
        log_cost = _log_cost(task, rows)
        log_cost = softened(log_cost - self._cheapest.get(task, log_cost.min()), _CLIFF)
        centred = self._levels(rows, _declared(task, rows)) - self._middle
        values = _Values(rows, centred, np.log2(tiles).reshape(cuts), padding.reshape(cuts), log_cost)
        effects, place = (
            np.concatenate([each.columns(values) for each in kinds], axis=1, dtype=np.float32)
            for kinds in (self._effects, self._place)
        )
        bowl = _BOWL * np.square(self._units(values)[:, : len(self._ordered)]).sum(axis=1)
        return Features(bowl + _COST_TRUST * log_cost, effects, place)

    def _levels(self, rows: Rows, declared: Floats) -> Floats:
        scaled = np.where(
            self._is_logged, np.log2(np.maximum(declared, 1e-9)), declared / self._declared_scale
        )
        return np.hstack([octaves(rows[:, self._ordered]), scaled])

    def _units(self, values: _Values) -> Floats:
        return np.asarray(values.centred * self._to_unit)

    def _steps(self, centred: Floats) -> tuple[Callable[[_Values], Floats], NDArray[np.intp]]:
        """Return a ramp between each two values of a parameter, so that its effect may wander in any way."""
        ramps = []
        for index, column in enumerate(centred.T):
            knots = np.unique(column)
            if len(knots) > _MOST_STEPS + 1:
                knots = np.linspace(knots[0], knots[-1], _MOST_STEPS + 1)
            ramps += [(index, low, high - low) for low, high in pairwise(knots)]
        columns, lows, widths = np.array(ramps).reshape(-1, 3).T
        columns = columns.astype(np.intp)
        heights = np.sqrt(2 * widths * self._to_unit[columns])
        return lambda v: (np.clip((v.centred[:, columns] - lows) / widths, 0, 1) - 0.5) * heights, columns

    def _names(self, parameters: list[tuple[int, Rows]]) -> _Kind:
        pairs = [(index, value) for index, values in parameters for value in values[:_MOST_NAMES]]
        columns, values = np.array(pairs, np.int64).reshape(-1, 2).T
        return _Kind(lambda v: v.rows[:, columns] == values, columns, 1)

    def _pairs(self, paired: list[int]) -> tuple[list[_Kind], list[_Kind]]:
        """Return the product and the ratio of each two parameters, as places and as effects."""
        if len(paired) < 2:
            return [], []
        first, second = np.array(list(combinations(paired, 2))).T
        unit = np.eye(len(self._middle))
        mix = np.hstack([unit[:, first] + unit[:, second], unit[:, first] - unit[:, second]])
        knots, count = np.arange(-4, 4, dtype=np.float32), mix.shape[1]

        def ramps(v: _Values) -> Floats:
            mixed = (v.centred @ mix).astype(np.float32)[:, :, None]
            return np.asarray(
                np.clip(mixed - (knots + 0.5), -0.5, 0.5).reshape(len(mixed), count * len(knots))
            )

        return [_Kind(lambda v: v.centred @ mix / 2, range(count), _PAIR / len(paired))], [
            _Kind(ramps, np.repeat(np.arange(count), len(knots)), _PAIR_WANDER**2),
            _Kind(
                lambda v: self._units(v)[:, first] * self._units(v)[:, second], range(len(first)), _TWIST**2
            ),
        ]

    def _alignments(self, rows: Rows, sized: list[int]) -> tuple[list[_Kind], list[_Kind]]:
        """Return how round a value is, for the parameters that have other values than powers of two."""
        uneven = [each for each in sized if rows[:, each].max() > 5 and _oddness(rows[:, each]).any()]
        if not uneven:
            return [], []
        pairs = [
            (each, unit)
            for each in uneven
            for unit in _ALIGNMENTS
            if len(np.unique(rows[:, each] % unit == 0)) > 1
        ]
        columns, units = np.array(pairs, np.int64).reshape(-1, 2).T
        return [_Kind(lambda v: _oddness(v.rows[:, uneven]) / 2, uneven, _ODDNESS)], [
            _Kind(lambda v: v.rows[:, columns] % units == 0, columns, _ALIGNED**2),
            _Kind(lambda v: _oddness(v.rows[:, uneven]) == 0, uneven, (2 * _ALIGNED) ** 2),
            _Kind(lambda v: _oddness(v.rows[:, uneven]) / 2, uneven, (2 * _ALIGNED) ** 2),
        ]


def _oddness(values: Rows) -> Floats:
    """Return the octaves of what remains of a value once every factor of two is taken out."""
    values = np.maximum(values, 1)
    return np.asarray(np.log2(values // (values & -values)))
