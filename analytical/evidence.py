"""What a time rests on. The search makes these records and the store keeps them."""

from dataclasses import dataclass, field
from enum import StrEnum

from tilewright.analytical.model import Tiling


class Evidence(StrEnum):
    """The ladder of evidence, weakest first."""

    ESTIMATED = "estimated"
    SIMULATED = "simulated"
    CANN_SIM = "cann-sim"
    MEASURED = "measured"


@dataclass(frozen=True)
class Setting:
    """Times of one task compete only within one setting."""

    evidence: Evidence
    toolchain: str
    """The CANN version; for our own simulator, the task's `model_version`."""
    identity: str
    """The kernel source's hash or the user's label; empty if there is neither."""
    cache: str
    """`cold` or `warm`: the state of L2 in which the runner times a kernel."""


class Outcome(StrEnum):
    OK = "ok"
    WRONG = "wrong"
    BUILD_FAILED = "build-failed"
    CRASHED = "crashed"
    TIMEOUT = "timeout"
    REJECTED = "rejected"
    """The kernel ran, but its profile cannot be trusted. Not the tiling's fault."""


@dataclass(frozen=True)
class Measurement:
    """One run of one tiling. A failed run is an ordinary value, with a reason and no time."""

    tiling: Tiling
    outcome: Outcome
    time_us: float | None = None
    checked: bool = False
    """Whether anything compared the kernel's output with a reference."""
    reason: str = ""
    pipes_us: dict[str, float] = field(default_factory=dict)
    timeout_s: float | None = None
    """The limit that the runner enforced, for a run that it ended as a `timeout`."""
    library_us: float | None = None
    """What the vendor's library took for the same problem, if the runner timed that alongside."""
    out_of_reach: bool = False
    """Whether the run was `rejected` because the kernel ignores any tiling of this problem."""
    given: tuple[str, ...] = ()
    """For a failure with some fields held still, the others. It would recur whatever the held values."""
