"""Samplers, which choose the tilings that a study runs. Each imports its libraries on first use."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from tilewright.analytical.errors import InputError
from tilewright.analytical.evidence import Evidence
from tilewright.analytical.fields import quote
from tilewright.analytical.model import Model

if TYPE_CHECKING:
    from optuna.samplers import BaseSampler

    from tilewright.tuner.sampling.base import Proposer, Sampler, SearchState

_OF_OPTUNA = {"tpe": "TPESampler", "random": "RandomSampler"}
SAMPLERS = ("default", *_OF_OPTUNA)


def default_sampler(state: SearchState) -> Proposer:
    """Return the proposer that suits a task's cost model, if it has one, and its runner."""
    if state.evidence is Evidence.SIMULATED:
        from tilewright.tuner.sampling.simulated import SimulatedProposer

        return SimulatedProposer(state)
    # Learning corrects the constants of a whole model.
    if isinstance(state.space, Model) and state.task.operator.constants:
        from tilewright.tuner.sampling.learning import LearningProposer

        return LearningProposer(state)
    return find_sampler("tpe")(state)


def find_sampler(choice: str | Sampler | BaseSampler) -> Sampler:
    """Return the sampler for one of `SAMPLERS`, for any Optuna sampler, or for one of our own kind."""
    if callable(choice):
        return choice
    if choice == "default":
        return default_sampler
    import optuna

    from tilewright.tuner.sampling.from_optuna import OptunaProposer

    if isinstance(choice, optuna.samplers.BaseSampler):
        return partial(OptunaProposer, sampler=choice)
    if choice not in SAMPLERS:
        raise InputError(f"unknown sampler {quote(str(choice))}; allowed: {', '.join(SAMPLERS)}, or Optuna's")
    return lambda state: OptunaProposer(state, getattr(optuna.samplers, _OF_OPTUNA[choice])(seed=state.seed))
