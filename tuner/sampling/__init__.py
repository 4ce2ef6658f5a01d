"""Samplers, which choose the tilings that a study runs. Each imports its libraries on first use."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from tilewright.analytical.errors import InputError
from tilewright.analytical.evidence import Evidence
from tilewright.analytical.fields import quote

if TYPE_CHECKING:
    from optuna.samplers import BaseSampler

    from tilewright.tuner.sampling.base import Sampler

_OF_OPTUNA = {"tpe": "TPESampler", "random": "RandomSampler"}
SAMPLERS = ("default", *_OF_OPTUNA)


def default_sampler(evidence: Evidence) -> Sampler:
    """Return a new sampler for one batch of tasks, whose runs give this evidence."""
    if evidence is Evidence.SIMULATED:
        from tilewright.tuner.sampling.simulated import SimulatedProposer

        return SimulatedProposer
    from tilewright.tuner.sampling.learning import LearningSampler

    return LearningSampler()


def find_sampler(choice: str | Sampler | BaseSampler, evidence: Evidence) -> Sampler:
    """Return the sampler for one of `SAMPLERS`, for any Optuna sampler, or for one of our own kind."""
    if callable(choice) and not hasattr(choice, "sample_relative"):
        return choice
    if choice == "default":
        return default_sampler(evidence)
    import optuna

    from tilewright.tuner.sampling.from_optuna import OptunaProposer

    if isinstance(choice, type):
        raise InputError(f"give a sampler, as in {choice.__name__}(), and not its class")
    own_values = (optuna.samplers.BruteForceSampler, optuna.samplers.GridSampler)
    if isinstance(choice, (*own_values, optuna.samplers.PartialFixedSampler)):
        raise InputError(
            f"{type(choice).__name__} lists values itself, but here the kernel's space does. "
            "Fix values with pins; to try every tiling, allow more trials than there are tilings"
        )
    if isinstance(choice, optuna.samplers.BaseSampler):
        return partial(OptunaProposer, sampler=choice)
    if choice not in SAMPLERS:
        raise InputError(f"unknown sampler {quote(str(choice))}; allowed: {', '.join(SAMPLERS)}, or Optuna's")
    return lambda state: OptunaProposer(state, getattr(optuna.samplers, _OF_OPTUNA[choice])(seed=state.seed))
