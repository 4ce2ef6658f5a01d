"""Tilewright tunes, stores and serves the tilings of Huawei Ascend kernels. Start with `connect`.

Each name is imported on its first use, so that `import tilewright` costs an engine next to nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tilewright.analytical.estimator import Estimator as Estimator
    from tilewright.analytical.evidence import Evidence as Evidence
    from tilewright.autotuning import autotune as autotune
    from tilewright.autotuning import tuning as tuning
    from tilewright.client import Client as Client
    from tilewright.client import connect as connect
    from tilewright.errors import AccessError as AccessError
    from tilewright.errors import InputError as InputError
    from tilewright.errors import NotFoundError as NotFoundError
    from tilewright.errors import NoTilingError as NoTilingError
    from tilewright.errors import StoreError as StoreError
    from tilewright.errors import UnavailableError as UnavailableError
    from tilewright.estimates import estimator as estimator
    from tilewright.results import Failure as Failure
    from tilewright.results import Result as Result
    from tilewright.tuner.runners.base import BuildFailed as BuildFailed
    from tilewright.tuner.runners.base import HostFault as HostFault
    from tilewright.tuner.sampling.for_optuna import TilingSampler as TilingSampler
    from tilewright.tuner.study import Study as Study
    from tilewright.tuner.study import Trial as Trial

_MODULES = {
    "AccessError": "errors",
    "BuildFailed": "tuner.runners.base",
    "Client": "client",
    "Estimator": "analytical.estimator",
    "Evidence": "analytical.evidence",
    "Failure": "results",
    "HostFault": "tuner.runners.base",
    "InputError": "errors",
    "NoTilingError": "errors",
    "NotFoundError": "errors",
    "Result": "results",
    "StoreError": "errors",
    "Study": "tuner.study",
    "TilingSampler": "tuner.sampling.for_optuna",
    "Trial": "tuner.study",
    "UnavailableError": "errors",
    "autotune": "autotuning",
    "connect": "client",
    "tuning": "autotuning",
    "estimator": "estimates",
}

# A type checker must not see this, or it would accept any misspelt name.
if not TYPE_CHECKING:
    __all__ = list(_MODULES)

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *_MODULES})
