"""A tiling's gain over the vendor's library. A model is compared with a model, and runs with runs."""

import math
from collections.abc import Sequence
from statistics import median

from typing_extensions import TypedDict

from tilewright.analytical.errors import NoTilingError
from tilewright.analytical.evidence import Evidence, Measurement
from tilewright.analytical.model import Tiling
from tilewright.analytical.operator import Task

LEAST_GAIN = 0.02
"""No smaller gain counts as one, however steady the runs."""
_STANDARD_ERRORS = 3.5
"""A gain must exceed so many, because the winner of a search is also its luckiest tiling."""
_USUAL_SPREAD = 0.015
"""The relative spread of one run is assumed to be this, with the weight of one repeat."""
_OUTLIER = 0.1
"""A run further than this from the median does not move it, so it counts as only this far."""


class Library(TypedDict):
    """What the vendor's library takes for the same problem, which is what runs without tuning."""

    time_us: float
    evidence: Evidence
    """`measured` if it was timed alongside the tiling, else `estimated`."""
    error_band: float | None
    """That of an estimated time."""
    speedup: float | None
    """The library's time over the result's; under 1 if the library is faster. It is null if a device timed
    only the result, since the ratio would mostly show the model's error."""
    noise: float | None
    """Of a measured gain: how far above 1 `speedup` could be by chance. Null if the tiling ran only once."""


def estimated_library(task: Task, predicted_us: float | None) -> Library | None:
    """Return the model's time for the library, and the gain of a tiling for which it predicts this time."""
    try:
        if (library := task.library()) is None:
            return None
        time_us = library.library_us()
    except NoTilingError:
        return None
    return {
        "time_us": time_us,
        "evidence": Evidence.ESTIMATED,
        "error_band": task.library_error_band,
        "speedup": time_us / predicted_us if predicted_us else None,
        "noise": None,
    }


def measured_library(runs: Sequence[Measurement], tiling: Tiling) -> Library | None:
    """Return a tiling's gain from a problem's runs in one setting; None if none of its own timed the library.

    The library's time is its median over all the runs, or over the tiling's own if that is lower, so that
    neither luck nor a device whose speed drifts makes a gain.
    """
    paired = [(run.tiling, run.time_us, run.library_us) for run in runs if run.time_us and run.library_us]
    own = [(time_us, library_us) for each, time_us, library_us in paired if each == tiling]
    if not own:
        return None
    times_us, alongside_us = zip(*own, strict=True)
    all_us = [library_us for _, _, library_us in paired]
    time_us = min(median(all_us), median(alongside_us))
    error = max(_spread(all_us), _spread(times_us)) * math.sqrt(1 / len(own) + 1 / len(all_us))
    return {
        "time_us": time_us,
        "evidence": Evidence.MEASURED,
        "error_band": None,
        "speedup": time_us / median(times_us),
        "noise": max(LEAST_GAIN, _STANDARD_ERRORS * error) if len(own) > 1 else None,
    }


def beats_library(library: Library) -> bool:
    """Return whether a gain is known, and is more than its noise."""
    margin = library["noise"] if library["evidence"] == Evidence.MEASURED else LEAST_GAIN
    return margin is not None and (library["speedup"] or 0) > 1 + margin


def _spread(times_us: Sequence[float]) -> float:
    middle_us = median(times_us)
    squares = sum(min(_OUTLIER, abs(math.log(each / middle_us))) ** 2 for each in times_us)
    return math.sqrt((_USUAL_SPREAD**2 + squares) / len(times_us))
