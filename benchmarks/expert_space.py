"""What a tuner without our model would search on a stand-in chip: an engineer's lists of values."""

from itertools import product
from types import SimpleNamespace
from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from benchmarks.peer_tuners import Config, Peer, Trials
from benchmarks.stand_in_chips import StandInRunner
from tilewright.analytical.matmul.records import as_records, workload
from tilewright.analytical.matmul.rules import broken_rules
from tilewright.analytical.model import Tiling
from tilewright.analytical.operator import Task


@njit
def _are_legal(w: Any, tilings: Any) -> NDArray[np.bool_]:
    return np.array([broken_rules(w, tilings[index]) == 0 for index in range(len(tilings))])


class ExpertSpace:
    """The lists of values that an engineer would write for a tuner, cut down to the legal combinations."""

    def __init__(self, task: Task) -> None:
        self._task = task
        problem: Any = task.problem
        w = workload(problem)
        cores, mx, dealt = int(w["cores"]), bool(w["mx"]), problem.kernel == "tiles"
        blocks = (16, 32, 64, 96, 128, 192, 256, 512)
        lists = {
            "cores": (3 * cores // 4, cores),
            "gridM": (1,) if dealt else sorted({1, 2, 4, 8, cores // 2, cores}),
            "baseM": [each for each in blocks if each >= min(64, problem.M // 2)],
            "baseN": blocks[2:],
            "baseK": [int(w["unit_k"]) << shift for shift in range(1, 5)],
            "step": (1, 2, 4, 8),
            "scale": (1, 2, 4, 16) if mx else (1,),
            "drain": (1 - mx,) if problem.kernel == "basic" else (0, 1, 2),
        }
        configs = np.array(list(product(*lists.values())))
        t = SimpleNamespace(**dict(zip(lists, configs.T, strict=True)))
        slab_m = t.baseM if dealt else -(-problem.M // (16 * t.gridM)) * 16
        slab_n = t.baseN if dealt else -(-problem.N // (16 * np.maximum(1, t.cores // t.gridM))) * 16
        columns = vars(t) | {
            "cores": t.cores if dealt else -(-problem.M // slab_m) * -(-problem.N // slab_n),
            "singleCoreM": np.minimum(problem.M, slab_m),
            "singleCoreN": np.minimum(problem.N, slab_n),
            "singleCoreK": problem.K,
            "stepKa": t.step,
            "stepKb": t.step,
            "scaleFactorKa": t.scale,
            "scaleFactorKb": t.scale,
            "l1Buffers": 2,
            "l0Buffers": 2,
            "l0cBuffers": np.maximum(1, t.drain),
            "unitFlag": t.drain == 1,
            "tailSplit": 0,
        }
        rows = np.column_stack(np.broadcast_arrays(*(columns[name] for name in task.parameters.names)))
        legal = _are_legal(w, as_records(rows)) & (t.gridM <= np.minimum(t.cores, -(-problem.M // 16)))
        self.rows = dict(
            zip(map(tuple, configs[legal].tolist()), map(tuple, rows[legal].tolist()), strict=True)
        )

    def tiling(self, config: Config) -> Tiling:
        return self._task.parameters.tiling(self.rows[config])

    def tune(self, peer: Peer, runner: StandInRunner, runs: int, seed: int) -> Tiling:
        """Return the peer's winner. Configurations that stand for one tiling count as one."""
        configs = list({row: config for config, row in self.rows.items()}.values())
        trials = Trials(configs, lambda each: runner.run(self._task, self.tiling(each)).time_us, runs)
        peer(trials, seed)
        return self.tiling(trials.best())


def top_picks(task: Task, runner: StandInRunner) -> Tiling:
    rows = task.model().prune(task.error_band, 16).rows.tolist()
    tilings = (dict(zip(task.parameters.names, row, strict=True)) for row in rows)
    return min(tilings, key=lambda each: runner.run(task, each).time_us)
