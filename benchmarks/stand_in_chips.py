"""Chips that exist only in this file, for judging a search without a device.

Each is the simulator with every constant and rate up to 30% off, times mechanisms that the simulator lacks.
Some also lean on a second cost model that shares no code with ours. The `UNSEEN` chips have mechanisms of
their own, and are for the final figure only: tuning the search against them spoils them.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.long_search import TimeOfRows
from tilewright.analytical.dtypes import DTYPES
from tilewright.analytical.evidence import Evidence, Measurement, Outcome, Setting
from tilewright.analytical.model import Tiling
from tilewright.analytical.operator import Task

Mechanism = Callable[[Any, Any], NDArray[np.float64]]
"""From a problem and the columns of its tilings to the share by which each is slowed."""

_SPREAD = 0.3
_SLOWER = 2.0
"""A factor on every time, which changes no share. A search rejects times under the real chip's bound."""
_ROUGHNESS = 0.01
"""Each tiling is slower by a fixed share of its own, up to this."""
_RATES = ("l2_bytes_per_cycle", "l0a_bytes_per_cycle", "l0b_bytes_per_cycle", "l2_mib")


def _bytes(p: Any, elements: Any) -> Any:
    return elements * DTYPES[p.dtype].bits / 8


def _blocks_per_core(p: Any, t: Any) -> Any:
    if p.kernel == "tiles":
        return np.ceil(np.ceil(p.M / t.baseM) * np.ceil(p.N / t.baseN) / t.cores)
    return np.ceil(t.singleCoreM / t.baseM) * np.ceil(t.singleCoreN / t.baseN)


def bank_conflicts(p: Any, t: Any) -> Any:
    return 0.08 * (_bytes(p, t.baseK) % 128 > 0)


def paired_fractals(p: Any, t: Any) -> Any:
    return 0.07 * (t.baseN % 32 > 0) + 0.04 * (t.baseN % 64 > 0)


def crowded_l1(p: Any, t: Any) -> Any:
    used = t.l1Buffers * _bytes(p, t.baseK * (t.baseM * t.stepKa + t.baseN * t.stepKb)) / p.chip.l1_bytes
    return 0.3 * np.maximum(0, used - 0.55)


def power_limit(p: Any, t: Any) -> Any:
    return 0.6 * np.maximum(0, t.cores / p.chip.cube_cores - 0.75)


def ragged_blocks(p: Any, t: Any) -> Any:
    m, n = (p.M, p.N) if p.kernel == "tiles" else (t.singleCoreM, t.singleCoreN)
    return 0.06 * ((m > t.baseM) & (m % t.baseM > 0)) + 0.06 * ((n > t.baseN) & (n % t.baseN > 0))


def long_queues(p: Any, t: Any) -> Any:
    return 0.04 * np.maximum(0, np.log2(np.maximum(t.stepKa, t.stepKb)) - 1)


def channel_camping(p: Any, t: Any) -> Any:
    return 0.1 * ((t.singleCoreN % 256 == 0) & (t.singleCoreN < p.N))


def core_clusters(p: Any, t: Any) -> Any:
    return 0.08 * (t.cores % 4 > 0)


def split_descriptors(p: Any, t: Any) -> Any:
    return 0.09 * (_bytes(p, t.baseN * t.baseK * t.stepKb) > 64 * 1024)


def slow_unit_flag(p: Any, t: Any) -> Any:
    return 0.06 * t.unitFlag + 0.04 * (t.stepKa != t.stepKb)


def lopsided_ports(p: Any, t: Any) -> Any:
    return 0.05 * np.abs(np.log2(t.baseN / t.baseM) + 1)


def page_crossings(p: Any, t: Any) -> Any:
    row_bytes = _bytes(p, t.baseK * t.stepKa)
    return 0.07 * (row_bytes % 512 > 0) + 0.02 * np.log2(t.scaleFactorKa)


def narrow_stores(p: Any, t: Any) -> Any:
    return 0.05 * np.maximum(0, np.log2(256 / t.baseN))


def slow_second_accumulator(p: Any, t: Any) -> Any:
    return 0.07 * (t.l0cBuffers > 1) + 0.05 * (t.baseM * t.baseN * 4 == p.chip.l0c_bytes)


def instruction_queue(p: Any, t: Any) -> Any:
    return 0.25 * np.minimum(1, 48 / _bytes(p, t.baseK))


def two_dies(p: Any, t: Any) -> Any:
    return 0.06 * (t.cores % 2) + 0.05 * (np.ceil(p.M / t.singleCoreM) == 1) * (p.M > 64)


def tall_fractal_columns(p: Any, t: Any) -> Any:
    return 0.06 * (t.baseM > 192) + 0.04 * (t.baseM % 64 > 0) * (t.baseM < p.M)


def scale_cache(p: Any, t: Any) -> Any:
    return 0.08 * (t.baseK * t.stepKb * t.scaleFactorKb > 2048) + 0.04 * (t.stepKb % 2) * (t.stepKb > 1)


def second_model_us(p: Any, t: Any) -> Any:
    """A roofline per block with partial overlap, in place of a pipeline."""
    chip, dtype = p.chip, DTYPES[p.dtype]
    m, n, steps = np.minimum(t.baseM, p.M), np.minimum(t.baseN, p.N), np.ceil(p.K / t.baseK)
    blocks = _blocks_per_core(p, t)
    cube = t.baseM * t.baseN * p.K / chip.macs_per_cycle[p.dtype] + 30 * steps
    load = steps * (45 + _bytes(p, (t.baseM + t.baseN) * t.baseK) / 230)
    rate = np.minimum(110, 0.85 * chip.l2_bytes_per_cycle * chip.cube_cores / t.cores)
    copy = first = 0.0
    for rows, step, factor in ((m, t.stepKa, t.scaleFactorKa), (n, t.stepKb, t.scaleFactorKb)):
        one = 90 + rows * np.maximum(1.2, _bytes(p, np.minimum(p.K, t.baseK * step)) / rate)
        scales = 90 + rows * np.maximum(1.2, np.minimum(p.K, t.baseK * step * factor) / 32 / rate)
        copy += np.ceil(steps / step) * one + dtype.mx * np.ceil(steps / (step * factor)) * scales
        first += one
    store = 200 + 2 * m * n / 90
    exposed = np.where(t.l0cBuffers > 1, 0.1, np.where(t.unitFlag > 0, 0.35, 1.0))
    block = (cube**6 + load**6 + copy**6) ** (1 / 6) + exposed * store
    hbm_rate = np.minimum(0.85e6 * chip.hbm_tb_per_s / chip.mhz, 70 * t.cores)
    hbm = (p.M + p.N) * p.K * dtype.element_bytes / hbm_rate
    return (2500 + 25 * t.cores + first + store + ((blocks * block) ** 6 + hbm**6) ** (1 / 6)) / chip.mhz


@dataclass(frozen=True)
class StandIn:
    name: str
    seed: int
    chip: str
    dtype: str
    mechanisms: tuple[Mechanism, ...]
    second_model_share: float = 0.0
    severity: float = 1.0
    """Multiplies every mechanism's slowdown, and the roughness."""

    def times(self, task: Task) -> TimeOfRows:
        """The true time of tilings, with no noise."""
        rng, problem = np.random.default_rng(self.seed), task.problem

        def off(value: float) -> float:
            return value * rng.uniform(1 - _SPREAD, 1 + _SPREAD)

        constants = task.operator.calibration(problem.chip).constants
        chip = replace(problem.chip, **{name: off(getattr(problem.chip, name)) for name in _RATES})
        model = task.on_chip(chip).with_constants({name: off(constants[name]) for name in constants}).model()
        names = task.parameters.names
        mixers = rng.integers(1 << 62, size=len(names))

        def time_of_rows(rows: NDArray[np.int64]) -> NDArray[np.float64]:
            t = SimpleNamespace(**dict(zip(names, rows.T, strict=True)))
            times_us = model.simulate_rows(rows)
            if share := self.second_model_share:
                times_us = times_us ** (1 - share) * second_model_us(problem, t) ** share
            for mechanism in self.mechanisms:
                times_us = times_us * (1 + self.severity * mechanism(problem, t))
            return (
                _SLOWER * times_us * (1 + self.severity * _ROUGHNESS * ((rows @ mixers >> 20) % 1009) / 1009)
            )

        return time_of_rows


class StandInRunner:
    """Times tilings on a stand-in chip, with noise."""

    def __init__(self, time_of_rows: TimeOfRows, noise: float, seed: int) -> None:
        self._time_of_rows, self._noise, self._rng = time_of_rows, noise, np.random.default_rng(seed)

    def true_us(self, tiling: Tiling) -> float:
        return float(self._time_of_rows(np.array([list(tiling.values())]))[0])

    def setting(self, task: Task) -> Setting:
        return Setting(Evidence.MEASURED, "stand-in", "", "cold")

    def run(self, task: Task, tiling: Tiling) -> Measurement:
        return Measurement(tiling, Outcome.OK, self.true_us(tiling) * self._rng.lognormal(0, self._noise))


SEEN = (
    StandIn("banks", 1, "950PR", "mxfp4", (bank_conflicts, paired_fractals, crowded_l1)),
    StandIn("power", 2, "910B4", "fp16", (power_limit, ragged_blocks, long_queues)),
    StandIn("blend", 3, "950PR", "mxfp4", (ragged_blocks, long_queues), second_model_share=0.7),
    StandIn("harsh", 7, "950PR", "mxfp4", (paired_fractals, crowded_l1, power_limit, long_queues), 0.3, 2.5),
    StandIn("channels", 4, "950PR", "mxfp4", (channel_camping, core_clusters, page_crossings), severity=1.5),
    StandIn("ports", 5, "910B4", "fp16", (lopsided_ports, slow_unit_flag, split_descriptors)),
    StandIn("foreign", 6, "950PR", "fp16", (core_clusters, split_descriptors), second_model_share=1.0),
)
UNSEEN = (
    StandIn("stores", 8, "950PR", "mxfp4", (narrow_stores, two_dies, scale_cache)),
    StandIn("queue", 9, "910B4", "fp16", (instruction_queue, slow_second_accumulator, two_dies)),
    StandIn("columns", 10, "950PR", "fp16", (tall_fractal_columns, scale_cache, instruction_queue), 0.5),
)
