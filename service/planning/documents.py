"""The documents that planning returns. Their docstrings are the OpenAPI descriptions."""

from typing import Literal, NotRequired

from typing_extensions import TypedDict

from tilewright.analytical.fields import Value
from tilewright.service.results import Failure


class PlanLine(TypedDict):
    """One kind of launch on one chip."""

    name: str
    operator: str
    problem: dict[str, Value] | None
    tiling: dict[str, int] | None
    """Both are null for what is only bounded."""
    calls: float
    time_us: float
    """Of one call."""
    total_us: float
    share: float
    evidence: str
    """A rung of the ladder, or `bounded`: the time at the plan's `rates`."""
    error_band: float | None
    limit: str
    """What limits it, in a word or two, such as `HBM`."""
    bottleneck: str
    recorded_us: NotRequired[float]
    """The mean time of one call in the file itself. It is shown for comparison, and never used."""


class OperatorTime(TypedDict):
    operator: str
    time_us: float
    share: float
    recorded_us: NotRequired[float]
    """The file's own time, if it has one for every line of this operator."""


class Breakdown(TypedDict):
    time_us: float
    bottleneck: str
    operators: list[OperatorTime]
    lines: list[PlanLine]
    """Both are ordered longest first."""


class Confidence(TypedDict):
    error_band: float
    """How much longer the whole may take, as a share. It rests on `definitions.error_band`."""
    evidence_shares: dict[str, float]
    """The share of the time on each rung of the ladder, and `bounded`."""
    ranges: dict[str, list[float]]
    """The lowest and the highest expected value of the main figures."""


class Terms(TypedDict):
    definitions: dict[str, str]
    left_out: list[str]
    notes: list[str]


class ModelName(TypedDict):
    model: str
    parameters: int
    """The language model's weights, without vision towers or extra prediction layers."""
    active_parameters: int


class Placement(TypedDict):
    chip: str
    dtype: str
    expert_dtype: str | None
    kv_dtype: str
    tp: int
    ep: int
    replica_chips: int


class ModelFigures(Placement, Confidence):
    """`definitions` says what each figure means."""

    batch: int
    max_batch: int
    ttft_ms: float
    tpot_ms: float
    decode_step_ms: float
    tokens_per_s_per_chip: float
    prefill_tokens_per_s_per_chip: float
    decode_tokens_per_s_per_chip: float
    chips_needed: int | None
    weight_bytes: int
    kv_bytes: int
    hbm_bytes: int
    """These three are per chip."""
    padding: list[str]


class ModelPlan(ModelName, ModelFigures, Terms):
    status: Literal["ok"]
    kind: Literal["model"]
    chip_cores: dict[str, int]
    demand: dict[str, Value]
    """What was asked, defaults filled in."""
    rates: dict[str, Value]
    """Those of the bounded lines."""
    prefill: Breakdown
    decode: Breakdown


RefusedStatus = Literal["does-not-fit", "too-slow", "invalid", "no-tiling"]


class Refused(Placement):
    status: RefusedStatus
    reason: str
    smallest_layout: dict[str, int] | None
    """With `does-not-fit`: the `tp`, `ep` and `chips` of the smallest layout that does, if any."""


class Refusal(ModelName, Refused):
    """A plan that overflows HBM, or that cannot keep the latency limits."""

    kind: Literal["refusal"]


class ModelComparison(ModelName, Terms):
    status: Literal["ok", "no-plan"]
    kind: Literal["model-comparison"]
    demand: dict[str, Value]
    plans: list[ModelFigures]
    """Best first: the fewest chips for the rate, then the most tokens per second per chip."""
    refused: list[Refused]


class WorkloadFigures(Confidence):
    status: Literal["ok", "incomplete"]
    """`incomplete`: some rows failed, and the figures are without them."""
    chip: str
    dtype: str
    """Both list, with commas, all that the rows have."""
    per: Literal["second", "pass"]
    time_us: float
    chips_needed: int | None
    chips_by_name: dict[str, int]
    failures: list[Failure]


class WorkloadPlan(WorkloadFigures, Terms):
    kind: Literal["workload"]
    utilisation: float
    bottleneck: str
    operators: list[OperatorTime]
    lines: list[PlanLine]


class WorkloadComparison(Terms):
    status: Literal["ok", "no-plan"]
    kind: Literal["workload-comparison"]
    utilisation: float
    plans: list[WorkloadFigures]
    """Best first: the least time. Only plans of the whole workload compete."""
    refused: list[Failure]


Answer = ModelPlan | Refusal | ModelComparison | WorkloadPlan | WorkloadComparison
