"""`--runner cann-sim`: build, check and time the user's source on CANN's instruction simulator."""

import math
import os
import re
from pathlib import Path

from tilewright.analytical.chips import Chip
from tilewright.analytical.errors import InputError
from tilewright.analytical.evidence import Evidence
from tilewright.analytical.model import Timing
from tilewright.analytical.operator import Task
from tilewright.tuner.runners import cann
from tilewright.tuner.runners.base import HostFault, cache_state
from tilewright.tuner.runners.profiles import PROGRAM_DIED, BadProfile, simulated_timing
from tilewright.tuner.runners.staging import Candidate, Failed, SourceRunner

# Models that are named after an architecture, and the SoC that each stands for.
_ARCHITECTURE_MODELS = {"dav_3510": "Ascend950PR_9599", "dav_2201": "Ascend910B1"}


def simulator_models() -> dict[str, Path]:
    """Return the folders of CANN's simulator models, by the SoC that each one models."""
    found = sorted(path.parent for path in (cann.home() / "tools/simulator").glob("*/lib"))
    if not found:
        raise HostFault("this CANN has no tools/simulator; install the toolkit's full package")
    return {_ARCHITECTURE_MODELS.get(path.name, path.name): path for path in reversed(found)}


def shared_model(chip: Chip) -> Path | None:
    """Return the model that msprof runs for any SoC of the chip's family, if CANN has it."""
    model = cann.home() / "tools/simulator" / f"dav_{chip.traits.npu_arch}"
    return model if chip.traits.has_shared_simulator and (model / "lib").is_dir() else None


def _flushing_remedy(chip: Chip, model: Path) -> str:
    """Return what to try when a 950's simulation gave no times, or "" if the model is set up already."""
    for config in (
        (model / "lib/config.json", model / "config.json") if chip.traits.has_shared_simulator else ()
    ):
        if config.is_file() and re.search(rb'"flush_level"\s*:\s*"?3', config.read_bytes()):
            return f"; an older msprof needs flush_level set to 2 in {config}"
    return ""


class CannSimRunner(SourceRunner):
    evidence, mode = Evidence.CANN_SIM, "sim"

    def _check_host(self) -> None:
        self._models = simulator_models()

    def _check_task(self, task: Task) -> None:
        chip = task.problem.chip
        if cache_state(task) != "cold":
            raise InputError("CANN's simulator starts with an empty L2; give --l2 cold")
        ticks = cost.estimate().time_us * chip.mhz if (cost := task.cost()) else 0
        rate = chip.traits.simulator_cycles_per_s
        needed_s = ticks / rate
        if needed_s > self.timeout_s:
            raise InputError(
                f"simulating {task.shape} takes about {math.ceil(needed_s):,} s a run ({ticks:,.0f} cycles "
                f"at {rate} a second), and the timeout is {self.timeout_s:g} s; "
                "give a smaller shape or a longer --timeout"
            )
        self._model(chip)

    def _model(self, chip: Chip) -> Path:
        model = self._models.get(chip.soc) or shared_model(chip)
        if model is None:
            raise InputError(
                f"this CANN cannot simulate {chip.soc}; give a --chip of {', '.join(sorted(self._models))}"
            )
        return model

    def _measure(self, candidate: Candidate) -> Timing:
        """Simulate once for both the output and the time: a second simulation would double the hours."""
        chip = candidate.task.problem.chip
        model = self._model(chip)
        # The library path alone chooses an architecture's own SoC, and an older msprof would refuse its name.
        soc = [] if _ARCHITECTURE_MODELS.get(model.name) == chip.soc else [f"--soc-version={chip.soc}"]
        libraries = os.pathsep.join(filter(None, (str(model / "lib"), os.environ.get("LD_LIBRARY_PATH"))))
        command = ["msprof", "op", "simulator", *soc, *candidate.one_launch, *candidate.program]
        finished = self._execute(candidate, command, LD_LIBRARY_PATH=libraries)
        died = PROGRAM_DIED.search(finished.text)
        if died or finished.status is None:
            raise Failed(
                cann.outcome_of(finished), died[0] if died else finished.complaint, finished.exceeded_s
            )
        try:
            self._require_profiled(finished)
            timing = simulated_timing(finished.out)
        except BadProfile as error:
            raise BadProfile(f"{error}{_flushing_remedy(chip, model)}") from error
        self._require_right(candidate, finished)
        return timing
