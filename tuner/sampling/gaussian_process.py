"""A Gaussian process over the tilings of several problems of one kernel.

A tiling's log time is a sum of five parts: one that all problems share, one that near problems share, an
offset that varies smoothly between problems, an offset of each problem's own, and the tiling's own quirk.
The first two are each linear in `Features.effects` and smooth in `Features.place`. How much each family of
features matters is fitted to the runs, so the search widens along the parameters that prove to count.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import block_diag, lapack
from scipy.optimize import minimize

from tilewright.tuner.sampling.features import Families, Features, Floats, Prior, Singles

_REACH, _OFFSET_REACH = 0.35, 0.02
"""The usual weights of a problem's coordinates, in what near problems share and in their offsets."""
_SMOOTH_OFFSET, _OWN_OFFSET = 1.0, 0.05**2
_LOCAL_FREEDOM = 0.6
"""How far a family's log weight in one part strays from its weight in the other, as a standard deviation."""
_PART_FREEDOM, _FREEDOM, _OVERALL_FREEDOM = 0.5, 0.8, 0.8
"""The same for all the weights of one part together, for each lone weight, and for all variances together."""
_EVALUATIONS = 10
"""A fit starts from the last one, so a few steps are enough."""
_OUTLIER, _DISTRUST = 2.5, 4.0
"""Beyond so many standard deviations a slow value is an outlier, whose excess counts so often as noise."""
_ROUNDING = 2e-5
"""This share of each variance is added as noise. It covers the error of single precision."""


class Observations(NamedTuple):
    features: Features
    problems: NDArray[np.intp]
    """For each tiling, its problem's row in `coordinates`."""
    coordinates: Singles
    values: Floats
    noise: Floats
    """The variance of each value."""


class _Weights(NamedTuple):
    shared_effects: Floats
    local_effects: Floats
    shared_place: Floats
    local_place: Floats
    reach: Floats
    offset_reach: Floats
    variances: Floats
    """Of the shared and the local smooth part, the quirk, the smooth offset and a problem's own offset."""


class Forecast(NamedTuple):
    mean: Floats
    variance: Floats
    explained: Singles
    """The product of two rows is the covariance that the observations have removed."""

    def take(self, which: NDArray[np.intp]) -> "Forecast":
        return Forecast(self.mean[which], self.variance[which], self.explained[which])

    def joined(self, other: "Forecast") -> "Forecast":
        mean, variance = np.append(self.mean, other.mean), np.append(self.variance, other.variance)
        return Forecast(mean, variance, np.vstack([self.explained, other.explained]))


class _Matern(NamedTuple):
    """The Matern 3/2 correlation of two sets of points, and its slope in their squared distance."""

    value: Singles
    decay: Singles

    @classmethod
    def between(cls, a: Singles, b: Singles, weights: Floats) -> "_Matern":
        scale = (3 * weights).astype(np.float32)
        distance = (a * (-2 * scale)) @ b.T
        distance += (np.square(a) @ scale)[:, None]
        distance += np.square(b) @ scale
        np.sqrt(np.maximum(distance, 0, out=distance), out=distance)
        # In place, since allocating matrices of this size costs as much as the arithmetic.
        decay = np.negative(distance)
        np.exp(decay, out=decay)
        distance += 1
        distance *= decay
        return cls(distance, decay)

    def slopes(self, pull: Singles, points: Singles) -> Singles:
        """Return the slope of `sum(pull * value)` in the weight of each coordinate of `points`."""
        pull = pull * self.decay
        return np.asarray(3 * (((pull @ points) * points).sum(axis=0) - pull.sum(axis=1) @ np.square(points)))


def _by_family(families: Families, slopes: Singles) -> Floats:
    return np.asarray(np.bincount(families.of_column, slopes, len(families.weights)), float)


def _linear_slopes(pull: Singles, effects: Singles) -> Singles:
    return np.asarray(((pull @ effects) * effects).sum(axis=0))


def _links(prior: Prior, coordinates: int) -> Floats:
    """Return the ways in which the log weights may stray: a row for each standard normal cause."""
    blocks = []
    for families in (prior.effects, prior.place):
        count = len(families.weights)
        each_part = np.vstack([_LOCAL_FREEDOM * np.eye(count), np.full(count, _PART_FREEDOM)])
        blocks.append(np.vstack([np.tile(families.links, 2), block_diag(each_part, each_part)]))
    reach = np.vstack([_FREEDOM * np.eye(coordinates), np.full(coordinates, _PART_FREEDOM)])
    links = block_diag(*blocks, reach, reach, _FREEDOM * np.eye(5))
    overall = np.zeros(links.shape[1])
    overall[: 2 * len(prior.effects.weights)] = overall[-5:-3] = _OVERALL_FREEDOM
    return np.vstack([links, overall])


class GaussianProcess:
    def __init__(self, prior: Prior, coordinates: int) -> None:
        self._effects, self._place = prior.effects, prior.place
        # Against a model, a surprising slowdown is what there is to learn, and its size is already capped.
        self._distrust = 0.0 if prior.is_modelled else _DISTRUST
        usual = _Weights(
            prior.effects.weights,
            prior.effects.weights * prior.local_effects,
            prior.place.weights,
            prior.place.weights * prior.local_place,
            np.full(coordinates, _REACH),
            np.full(coordinates, _OFFSET_REACH),
            np.array([prior.shared**2, prior.local**2, prior.quirk**2, _SMOOTH_OFFSET, _OWN_OFFSET]),
        )
        self._usual, self._cuts = np.concatenate(usual), np.cumsum([len(each) for each in usual])[:-1]
        self._links = _links(prior, coordinates)
        self._causes = np.zeros(len(self._links))
        self._weights = usual

    def observe(self, seen: Observations, refit: bool) -> Floats:
        """Take these observations in place of earlier ones, and return their likely noiseless values."""
        self._seen, self._centre = seen, seen.values.mean()
        self._solve()
        if (outlying := self._outlying()).any():
            self._seen = seen._replace(noise=seen.noise + outlying)
        if refit:
            options = {"maxfun": _EVALUATIONS, "maxiter": _EVALUATIONS, "ftol": 1e-4}
            self._causes = minimize(
                self._misfit, self._causes, jac=True, method="L-BFGS-B", options=options
            ).x
            self._weights = self._weights_of(self._causes)
        if refit or outlying.any():
            self._solve(refit)
        return np.asarray(seen.values - seen.noise * self.pull)

    def _solve(self, afresh: bool = True) -> None:
        if afresh:
            self._noiseless = self._covariance(self._weights)[0]
        factor = lapack.dpotrf(self._noiseless + np.diag(self._seen.noise), lower=True)[0]
        unmix = lapack.dtrtri(factor, lower=True)[0]
        self.pull: Floats = unmix.T @ (unmix @ (self._seen.values - self._centre))
        """The inverse of the covariance, times the values."""
        self.unmix: Singles = unmix.astype(np.float32)
        """The matrix that makes the observations independent."""

    def _outlying(self) -> Floats:
        """Return further noise for each value that is far slower than all the others lead one to expect.

        Such a run may have met a hiccup of the machine, and must not discredit the tilings around it.
        """
        variance = 1 / np.square(self.unmix).sum(axis=0)
        return np.asarray(
            np.maximum(np.square(np.maximum(self.pull * variance, 0) / _OUTLIER) - variance, 0)
            * self._distrust
        )

    def predict(self, tilings: Features, coordinates: Singles) -> Forecast:
        """Return what is expected of tilings that have not run at the problem with these coordinates."""
        seen, weights, near = self._seen, self._weights, self._nearness(coordinates)
        offsets = self._offsets(coordinates[None], weights)[0][0]
        across = self._between(tilings, seen.features, near)
        mean = (
            self._centre
            + offsets[seen.problems] @ self.pull
            + (across @ self.pull.astype(np.float32)).astype(float)
        )
        across += offsets[seen.problems].astype(np.float32)
        explained = across @ self.unmix.T
        linear = (weights.shared_effects + weights.local_effects)[self._effects.of_column].astype(np.float32)
        variance = weights.variances.sum() + (np.square(tilings.effects) @ linear).astype(float)
        variance -= np.einsum("ij,ij->i", explained, explained)
        return Forecast(mean, np.maximum(variance, 1e-6), explained)

    def differences(self, tilings: Features, coordinates: Singles) -> Floats:
        """Return the means that `predict` gives, less a constant, in a fraction of its time."""
        seen, weights, pull = self._seen.features, self._weights, self.pull.astype(np.float32)
        pulls, total = np.array([pull, pull * self._nearness(coordinates)]), np.zeros(len(tilings.log_us))
        for part, slopes in enumerate(pulls @ seen.effects):
            total += tilings.effects @ (
                slopes * (weights.shared_effects, weights.local_effects)[part][self._effects.of_column]
            ).astype(np.float32)
            smooth = _Matern.between(
                tilings.place,
                seen.place,
                (weights.shared_place, weights.local_place)[part][self._place.of_column],
            )
            total += weights.variances[part] * (smooth.value @ pulls[part])
        return total

    def covariance_with(self, tilings: Features, forecast: Forecast, one: int) -> Floats:
        """Return the remaining covariance between a problem's tilings and the one at this place."""
        before = self._between(tilings, tilings.take([one]), np.ones(1, np.float32))[:, 0].astype(float)
        before += self._weights.variances[3:].sum()
        before[one] += self._weights.variances[2]
        return np.asarray(before - forecast.explained @ forecast.explained[one])

    def _nearness(self, coordinates: Singles) -> Singles:
        """Return how near a problem is to that of each observation."""
        return np.asarray(
            _Matern.between(coordinates[None], self._seen.coordinates, self._weights.reach).value[
                0, self._seen.problems
            ]
        )

    def _between(self, a: Features, b: Features, near: Singles) -> Singles:
        """Return the covariance, less offsets, of one problem's tilings with those of problems so near."""
        weights, effects, place = self._weights, self._effects.of_column, self._place.of_column
        shared, local = (each[effects].astype(np.float32) for each in weights[:2])
        shared_size, local_size = weights.variances[:2].astype(np.float32)
        covariance = a.effects @ (b.effects * (shared + near[:, None] * local)).T
        for size, reach in ((shared_size, weights.shared_place), (local_size * near, weights.local_place)):
            part = _Matern.between(a.place, b.place, reach[place]).value
            part *= size
            covariance += part
        return np.asarray(covariance)

    def _offsets(self, coordinates: Singles, weights: _Weights) -> tuple[Floats, _Matern]:
        """Return the covariance of some problems' offsets with the observed ones, and its smooth part."""
        smooth = _Matern.between(coordinates, self._seen.coordinates, weights.offset_reach)
        same = (coordinates[:, None] == self._seen.coordinates).all(axis=2)
        return weights.variances[3] * smooth.value.astype(float) + weights.variances[4] * same, smooth

    def _weights_of(self, causes: Floats) -> _Weights:
        return _Weights(*np.split(self._usual * np.exp(np.clip(causes @ self._links, -8, 8)), self._cuts))

    def _covariance(self, weights: _Weights) -> tuple[Floats, Singles, Singles, list[_Matern]]:
        """Return the observations' covariance without noise, with the parts that its slopes need."""
        (_, effects, place), problems, coordinates, _, _ = self._seen
        shared_size, local_size = weights.variances[:2].astype(np.float32)
        shared, local = (_Matern.between(place, place, each[self._place.of_column]) for each in weights[2:4])
        shared_linear, local_linear = (
            (effects * each[self._effects.of_column].astype(np.float32)) @ effects.T for each in weights[:2]
        )
        near = _Matern.between(coordinates, coordinates, weights.reach)
        offsets, smooth = self._offsets(coordinates, weights)
        nearness, own = near.value[problems][:, problems], local_linear + local_size * local.value
        covariance = offsets[problems][:, problems] + (
            shared_linear + shared_size * shared.value + own * nearness
        )
        diagonal = covariance.diagonal() * (1 + _ROUNDING) + weights.variances[2]
        np.fill_diagonal(covariance, diagonal)
        return covariance, nearness, own, [shared, local, near, smooth]

    def _misfit(self, causes: Floats) -> tuple[float, Floats]:
        """Return the negative log posterior of the causes, and its slopes."""
        (_, effects, place), problems, coordinates, values, noise = self._seen
        weights, values = self._weights_of(causes), values - self._centre
        covariance, nearness, own, (shared, local, near, smooth) = self._covariance(weights)
        factor, failed = lapack.dpotrf(covariance + np.diag(noise), lower=True)
        if failed:
            return 1e12, causes
        inverse = lapack.dpotri(factor, lower=True)[0]
        inverse = inverse + inverse.T - np.diag(inverse.diagonal())
        solved = inverse @ values
        pull = ((inverse - np.outer(solved, solved)) / 2).astype(np.float32)
        local_pull, members = pull * nearness, np.eye(len(coordinates), dtype=np.float32)[problems]
        offset_pull, variances = members.T @ pull @ members, weights.variances
        slopes = [
            _by_family(self._effects, _linear_slopes(pull, effects)),
            _by_family(self._effects, _linear_slopes(local_pull, effects)),
            variances[0] * _by_family(self._place, shared.slopes(pull, place)),
            variances[1] * _by_family(self._place, local.slopes(local_pull, place)),
            near.slopes(members.T @ (pull * own) @ members, coordinates),
            variances[3] * smooth.slopes(offset_pull, coordinates),
            np.array([np.vdot(pull, shared.value), np.vdot(local_pull, local.value), pull.trace()]),
            np.array([np.vdot(offset_pull, smooth.value), offset_pull.trace()]),
        ]
        misfit = (values @ solved + causes @ causes) / 2 + np.log(factor.diagonal()).sum()
        return misfit, self._links @ (np.concatenate(slopes) * np.concatenate(weights)) + causes
