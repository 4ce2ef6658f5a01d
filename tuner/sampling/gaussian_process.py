"""A Gaussian process on log(measured / predicted), whose prior holds what other shapes showed.

The error is a sum of parts: one for each family of effects, one that is alike among near tilings, and each
tiling's own quirk. The size of each part is fitted to the runs, so the search widens along the fields where
the device disagrees with the model, and narrows where it does not.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack, solve_triangular
from scipy.optimize import minimize

from tilewright.tuner.sampling.features import Features, Floats

_NEAR, _QUIRK = 0.025**2, 0.007**2
"""The usual variances of the last two parts."""
_OFFSET = 1.0
"""The variance of the error that all tilings of a shape have in common, on which no ranking depends."""
_FREEDOM_ALL, _FREEDOM_FIELD, _FREEDOM_PART = 0.5, 1.2, 1.2
"""Standard deviations of log variances about the usual: of all parts together, one field's, and one alone."""
_OWN_SHARE, _CARRIED = 0.15, 0.2
"""Given other shapes: the share of an effect's variance that is one shape's alone, as a first guess,
and how much of each shared effect's variance is added to that."""
_ROUNDING = 1e-5
"""Covers the error of single precision, which wild times in prior runs would otherwise make fatal."""
_CLIFF = 0.08
"""Slowdowns beyond this count for ever less: one bad tiling must not discredit all that resemble it."""


class Sample(NamedTuple):
    """Observations of one task."""

    features: Features
    log_us: Floats
    noise: Floats
    """The variance of each."""


class Prior(NamedTuple):
    """Tilings as the process sees them before any run of their own task."""

    log_us: Floats
    effects: NDArray[np.float32]
    place: Floats
    taught: NDArray[np.float32]
    """The product of two rows is the covariance that other shapes' runs have explained."""


def _nearness(a: Floats, b: Floats) -> Floats:
    squares = (a**2).sum(axis=1)[:, None] + (b**2).sum(axis=1) - 2 * a @ b.T
    distance = np.sqrt(3 * np.maximum(squares, 0))
    return np.asarray(_NEAR * (1 + distance) * np.exp(-distance))


def _surprises(errors: Floats) -> tuple[float, Floats]:
    """Return the usual error, and each one's distance from it."""
    usual = float(np.median(errors))
    return usual, np.minimum(errors - usual, _CLIFF * np.arcsinh(np.maximum(errors - usual, 0) / _CLIFF))


def _unmixing(covariance: Floats) -> Floats:
    """Return the matrix that makes values with this covariance independent."""
    return np.asarray(lapack.dtrtri(np.linalg.cholesky(covariance), lower=True)[0])


def _fit(parts: Floats, fixed: Floats, values: Floats, usual: Floats, links: Floats) -> Floats:
    """Return the most probable weights of a covariance's parts. Each row of `links` varies them."""
    flat = parts.reshape(len(parts), -1)

    def cost(causes: Floats) -> tuple[float, Floats]:
        weights = usual * np.exp(causes @ links)
        unmix = _unmixing(fixed + (weights @ flat).reshape(fixed.shape))
        inverse = unmix.T @ unmix
        pull = inverse @ values
        slopes = weights * (flat @ (inverse - np.outer(pull, pull)).ravel()) / 2
        misfit = (values @ pull + causes @ causes) / 2 - np.log(np.diag(unmix)).sum()
        return misfit, links @ slopes + causes

    start, bounds = np.zeros(len(links)), [(-3, 3)] * len(links)
    found = minimize(cost, start, jac=True, bounds=bounds, options={"maxfun": 12, "ftol": 1e-3})
    return np.asarray(usual * np.exp(found.x @ links))


def _with_doubt(weights: Floats, parts: Floats, fixed: Floats, links: Floats) -> Floats:
    """Raise the weights that the runs say little about, and lower the rest (Laplace's approximation).

    A field that no run has varied may yet matter a great deal; one that was varied in vain does not.
    """
    shares = np.linalg.inv(fixed + np.tensordot(weights, parts, 1)) @ parts * weights[:, None, None]
    information = shares.reshape(len(parts), -1) @ shares.swapaxes(1, 2).reshape(len(parts), -1).T / 2
    doubt = (links * np.linalg.solve(np.eye(len(links)) + links @ information @ links.T, links)).sum(axis=0)
    return np.asarray(weights * np.exp(doubt / 2 - (links**2).sum(axis=0) / 4))


class GaussianProcess:
    """Predicts log times. `families` and `kin` are a `Describer`'s, and `others` are other tasks' runs."""

    def __init__(self, families: NDArray[np.intp], kin: Floats, others: Sequence[Sample]) -> None:
        self._families, self._kin = families, kin
        self._usual = np.ones(kin.shape[1] + 2)
        """The weights of this task's own parts, before its runs."""
        self._shared = np.zeros(len(self._usual))
        """The weights of the parts that it shares with the other tasks."""
        self._others: Features | None = None
        if others:
            self._learn(others)

    def prior(self, features: Features) -> Prior:
        if self._others is None:
            return Prior(*features, np.empty((len(features.log_us), 0), np.float32))
        across = self._covariance(features, self._others, self._shared)
        taught = solve_triangular(self._others_factor, across.T, lower=True, check_finite=False).T
        log_us = features.log_us + taught @ self._others_surprises
        return Prior(log_us, features.effects, features.place, taught.astype(np.float32))

    def observe(self, seen: Prior, log_us: Floats, noise: Floats) -> Floats:
        """Take these times in place of any earlier ones. Returns their likely values without noise."""
        offset, surprises = _surprises(log_us - seen.log_us)
        parts, taught = self._parts(seen), seen.taught.astype(np.float64)
        noise = noise + _ROUNDING * np.square(taught).sum(axis=1)
        fixed = _OFFSET + np.tensordot(self._shared, parts, 1) - taught @ taught.T + np.diag(noise)
        links = self._links(len(parts))
        own = _with_doubt(_fit(parts, fixed, surprises, self._usual, links), parts, fixed, links)
        self._seen, self._offset, self._weights = seen, offset, self._shared + own
        self._unmix = _unmixing(fixed + np.tensordot(own, parts, 1))
        self._surprises = self._unmix @ surprises
        return np.asarray(log_us - noise * (self._unmix.T @ self._surprises))

    def predict(self, tilings: Prior) -> tuple[Floats, Floats]:
        """Return the mean and the variance of the log times of tilings that have not run."""
        explained = self._explained(tilings)
        weights = self._weights[self._families].astype(np.float32)
        variance = (np.square(tilings.effects) @ weights - np.square(tilings.taught).sum(axis=1)).astype(
            float
        )
        variance += _OFFSET + self._weights[-2:] @ (_NEAR, _QUIRK) - np.square(explained).sum(axis=1)
        return tilings.log_us + self._offset + explained @ self._surprises, np.maximum(variance, 1e-8)

    def covariance_with(self, tilings: Prior, one: Prior) -> Floats:
        """Return each tiling's covariance with one more, as far as the runs leave it unexplained."""
        return np.asarray(
            self._before_runs(tilings, one) - self._explained(tilings) @ self._explained(one).T
        )[:, 0]

    def _before_runs(self, a: Prior, b: Prior) -> Floats:
        return np.asarray(_OFFSET + self._covariance(a, b, self._weights) - a.taught @ b.taught.T)

    def _explained(self, tilings: Prior) -> Floats:
        return self._before_runs(tilings, self._seen) @ self._unmix.T

    def _covariance(self, a: Features | Prior, b: Features | Prior, weights: Floats) -> Floats:
        weighted = b.effects * weights[self._families].astype(np.float32)
        return np.asarray(a.effects @ weighted.T + weights[-2] * _nearness(a.place, b.place))

    def _parts(self, tilings: Features | Prior) -> Floats:
        starts = np.searchsorted(self._families, np.arange(1, self._kin.shape[1]))
        effects = (each @ each.T for each in np.split(tilings.effects.astype(np.float64), starts, axis=1))
        return np.array(
            [*effects, _nearness(tilings.place, tilings.place), _QUIRK * np.eye(len(tilings.place))]
        )

    def _links(self, parts: int) -> Floats:
        kin = np.pad(self._kin, ((0, 0), (0, parts - self._kin.shape[1])))
        return np.vstack([np.full(parts, _FREEDOM_ALL), _FREEDOM_FIELD * kin, _FREEDOM_PART * np.eye(parts)])

    def _learn(self, others: Sequence[Sample]) -> None:
        """Split the other tasks' errors into what all shapes share and what each has alone."""
        self._others = Features(*map(np.concatenate, zip(*(each.features for each in others), strict=True)))
        surprises = np.concatenate([_surprises(each.log_us - each.features.log_us)[1] for each in others])
        shape = np.repeat(np.arange(len(others)), [len(each.log_us) for each in others])
        same_shape = shape[:, None] == shape
        *shared, quirk = self._parts(self._others)
        alone = same_shape * np.array([shared[0], sum(shared[1:-1]), shared[-1], quirk])
        parts = np.concatenate([shared, alone])
        fixed = _OFFSET * same_shape + np.diag(np.concatenate([each.noise for each in others]))
        usual = np.append(np.full(len(shared), 0.5), [_OWN_SHARE, _OWN_SHARE, 0.5, 1])
        weights = _fit(parts, fixed, surprises, usual, self._links(len(parts)))
        constants, effects, near, own_quirk = weights[len(shared) :]
        self._shared = np.append(weights[: len(shared)], 0)
        self._usual = np.array([constants, *[effects] * (len(shared) - 2), near, own_quirk])
        self._usual += _CARRIED * self._shared
        self._others_factor = np.linalg.cholesky(fixed + np.tensordot(weights, parts, 1))
        self._others_surprises = solve_triangular(self._others_factor, surprises, lower=True)
