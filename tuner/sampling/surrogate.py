"""What the runs of a kernel's problems say of tilings that have not run."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from tilewright.tuner.sampling.features import (
    Describer,
    Families,
    Features,
    Floats,
    Rows,
    Singles,
    softened,
)
from tilewright.tuner.sampling.gaussian_process import Forecast, GaussianProcess, Observations
from tilewright.tuner.sampling.waves import Waves, find_waves, possible_grids

_REFIT_GROWTH, _FIRST_FIT = 0.25, 4
"""The weights are fitted again once this share of the observations is new, from so many observations on."""
_FIRST_WAVES = 24
"""Fewer observations than this cannot tell one guess at the waves from thousands of others."""
_WAVE_EFFECT, _WAVE_PLACE = 0.3**2, 0.3
_SLOW_NOISE = 0.1
"""This share of a tiling's slowdown counts as noise: how bad a bad tiling is need not be explained."""
_BLIND_DOUBT = 0.05
"""The doubt about every tiling while nothing has been timed."""


class Site(NamedTuple):
    """Where a problem lies among the others."""

    sizes: Rows
    coordinates: Singles


class Sample(NamedTuple):
    """The timed tilings of one problem."""

    site: Site
    rows: Rows
    features: Features
    log_us: Floats
    noise: Floats
    """The variance of each log time."""


def _with_family(families: Families, weight: float) -> Families:
    of_column = np.append(families.of_column, len(families.weights))
    return Families(of_column, np.append(families.weights, weight), block_diag(families.links, 0.8))


class Surrogate:
    """Predictions are in log time, with great slowdowns shrunk, and compare only within one problem."""

    def __init__(self, describer: Describer, site: Site) -> None:
        prior = describer.prior
        prior = prior._replace(
            effects=_with_family(prior.effects, _WAVE_EFFECT), place=_with_family(prior.place, _WAVE_PLACE)
        )
        self._process = GaussianProcess(prior, len(site.coordinates))
        self._cliff, self._modelled, self._grids = (
            prior.cliff,
            prior.is_modelled,
            possible_grids(len(site.sizes), describer.extents),
        )
        self._waves: Waves | None = None
        self._unfitted = 0
        self.is_blind = True

    def learn(self, samples: Sequence[Sample], new: int, fits: int) -> list[Floats]:
        """Take these samples in place of earlier ones, and return their likely values without noise.

        `new` is the number of runs that no earlier call had. If it is time to fit, that is done `fits` times.
        """
        self.is_blind = not samples
        if not samples:
            return []
        counts = [len(each.rows) for each in samples]
        problems = np.repeat(np.arange(len(samples)), counts)
        features = Features.joined([each.features for each in samples])
        rows = np.concatenate([each.rows for each in samples])
        sizes, coordinates = map(np.array, zip(*(each.site for each in samples), strict=True))
        values, noise = map(np.concatenate, zip(*map(self._targets, samples), strict=True))

        def observe(refit: bool) -> Floats:
            described = self._with_waves(features, sizes[problems], rows)
            return self._process.observe(Observations(described, problems, coordinates, values, noise), refit)

        self._unfitted += new
        refit = len(rows) >= _FIRST_FIT and self._unfitted >= max(
            2, _REFIT_GROWTH * (len(rows) - self._unfitted)
        )
        if not refit:
            return np.split(observe(refit=False) + features.log_us, np.cumsum(counts)[:-1])
        self._unfitted = 0
        for _ in range(fits):
            if len(self._grids) and len(rows) >= _FIRST_WAVES:
                self._waves = None
                observe(refit=False)
                self._waves = find_waves(
                    self._grids, sizes[problems], rows, self._process.pull, self._process.unmix
                )
            likely = observe(refit=True)
        return np.split(likely + features.log_us, np.cumsum(counts)[:-1])

    def predict(self, site: Site, rows: Rows, features: Features) -> Forecast:
        if self.is_blind:
            return Forecast(
                features.log_us, np.full(len(rows), _BLIND_DOUBT**2), np.empty((len(rows), 0), np.float32)
            )
        forecast = self._process.predict(self._with_waves(features, site.sizes[None], rows), site.coordinates)
        return forecast._replace(mean=forecast.mean + features.log_us)

    def mean(self, site: Site, rows: Rows, features: Features) -> Floats:
        """Return the likely log times, give or take a constant."""
        described = self._with_waves(features, site.sizes[None], rows)
        return features.log_us + self._process.differences(described, site.coordinates)

    def covariance_with(
        self, site: Site, rows: Rows, features: Features, forecast: Forecast, one: int
    ) -> Floats:
        """Return the covariance of each of these tilings with the one at this place, given the runs."""
        return self._process.covariance_with(
            self._with_waves(features, site.sizes[None], rows), forecast, one
        )

    def _targets(self, sample: Sample) -> tuple[Floats, Floats]:
        """Return the values that the process must explain, and their noise."""
        if self._modelled:
            errors = sample.log_us - sample.features.log_us
            usual = np.median(errors)
            return usual + softened(errors - usual, self._cliff), sample.noise
        slowdowns = softened(sample.log_us - sample.log_us.min(), self._cliff)
        values = sample.log_us.min() + slowdowns - sample.features.log_us
        return values, sample.noise + np.square(_SLOW_NOISE * slowdowns)

    def _with_waves(self, features: Features, sizes: Rows, rows: Rows) -> Features:
        idleness = self._waves.idleness(sizes, rows) if self._waves else np.zeros(len(rows), np.float32)
        return Features(features.log_us, *(np.column_stack([each, idleness]) for each in features[1:]))
