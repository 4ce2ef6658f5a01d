"""Learns which tilings fail, from those that did and those that did not.

Most failures have one of two causes: a product of parameters outgrows some resource, or one value does not
work. Many such causes are drawn, and each is weighed by how well it tells the failures from the good runs.
"""

import numpy as np

from tilewright.tuner.sampling.features import Floats, Rows, Singles, octaves

_PRODUCTS = 256
_POWERS, _POWER_CHANCES = (0, 1, 0.5, -1), (0.35, 0.45, 0.12, 0.08)
_SIZE_CHANCE = 0.1
"""How often one of the shape's sizes is a factor of a product."""
_LIMITS = np.linspace(-1, 3.5, 19, dtype=np.float32)
"""Where a product may start to fail, in standard deviations from its mean over the space."""
_SHARPNESS = 8
_VALUES, _VALUE_WEIGHT = 24, 20.0
"""A parameter with up to so many values may fail at one alone, which is as likely as so many products."""
_OTHER_CAUSES, _ESCAPE = 0.003, 0.007
"""The chance that a tiling fails although a cause spares it, and that it works although one forbids it."""
_MOST_CAUSES, _DRAWS, _REMEMBERED = 3, 32, 96


class FailureModel:
    """Each row holds a tiling and then its problem's sizes. `sample` is a spread of such rows."""

    def __init__(self, sample: Rows, sizes: int, rng: np.random.Generator) -> None:
        count = sample.shape[1] - sizes
        powers = rng.choice(_POWERS, (count, _PRODUCTS), p=_POWER_CHANCES) * rng.lognormal(
            0, 0.2, (count, _PRODUCTS)
        )
        powers = np.vstack([powers, rng.random((sizes, _PRODUCTS)) < _SIZE_CHANCE])
        powers = np.hstack([powers, np.eye(len(powers)), -np.eye(len(powers))])
        products = octaves(sample) @ powers
        self._centre, self._powers = (
            octaves(sample).mean(axis=0),
            powers / np.maximum(products.std(axis=0), 0.25),
        )
        values = [np.unique(column) for column in sample.T[:count]]
        pairs = [
            (index, value) for index, each in enumerate(values) if 1 < len(each) <= _VALUES for value in each
        ]
        self._columns, self._values = np.array(pairs, np.int64).reshape(-1, 2).T
        self._limited = powers.shape[1] * len(_LIMITS)
        limits = np.tile(np.where(_LIMITS > 0, 0, -1.5), powers.shape[1])
        self._log_weights = np.concatenate([limits, np.full(len(pairs), np.log(_VALUE_WEIGHT))])
        """Of each cause, given the good runs alone."""
        self._failures = np.empty((0, len(self._log_weights)), np.float32)
        self._unweighed: list[Rows] = []
        self._drawn: list[Rows] | None = []

    def add(self, rows: Rows, failed: bool) -> None:
        if failed:
            self._failures = np.vstack([self._failures, self._all_chances(rows[-_REMEMBERED:])])[
                -_REMEMBERED:
            ]
        else:
            self._unweighed.append(rows)
        self._drawn = None

    def chance_to_work(self, rows: Rows) -> Floats:
        if self._drawn is None:
            self._drawn = self._draw()
        chance = np.ones(len(rows))
        for causes in self._drawn:
            product, limit = np.divmod(causes[causes < self._limited], len(_LIMITS))
            value = causes[causes >= self._limited] - self._limited
            over = _step(self._products(rows, product) - _LIMITS[limit]).sum(axis=1)
            chance *= 1 - _softened(
                (over + (rows[:, self._columns[value]] == self._values[value]).sum(axis=1)) / _DRAWS
            )
        return chance

    def _draw(self) -> list[Rows]:
        """Return likely causes of the failures, then of those that they leave unexplained, and so on."""
        drawn: list[Rows] = []
        unexplained = self._failures
        while len(unexplained) and self._unweighed:
            self._log_weights += np.log1p(-self._all_chances(self._unweighed.pop())).sum(axis=0)
        while len(unexplained) and len(drawn) < _MOST_CAUSES:
            log_weights = self._log_weights + np.log(unexplained).sum(axis=0)
            total = np.cumsum(np.exp(log_weights - log_weights.max()))
            drawn.append(np.searchsorted(total, (np.arange(_DRAWS) + 0.5) / _DRAWS * total[-1]))
            unexplained = unexplained[unexplained[:, drawn[-1]].mean(axis=1) < 0.1]
        return drawn

    def _products(self, rows: Rows, which: Rows | slice) -> Singles:
        return np.asarray((octaves(rows) - self._centre) @ self._powers[:, which], np.float32)

    def _all_chances(self, rows: Rows) -> Singles:
        """Return the chance that each tiling fails, under each cause."""
        over = _step(self._products(rows, slice(None))[:, :, None] - _LIMITS).reshape(
            len(rows), self._limited
        )
        return _softened(np.hstack([over, rows[:, self._columns] == self._values]))


def _step(excess: Singles) -> Singles:
    return np.asarray((1 + np.tanh(_SHARPNESS / 2 * excess)) / 2)


def _softened(chance: Singles) -> Singles:
    return _OTHER_CAUSES + (1 - _OTHER_CAUSES - _ESCAPE) * chance
