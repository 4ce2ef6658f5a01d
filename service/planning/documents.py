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
    """Both are null for what has no tiling, such as attention."""
    calls: float
    time_us: float
    """The time of one call."""
    total_us: float
    share: float
    evidence: str
    """A rung of the ladder; `fitted`, from the serving model; or `bounded`, at a rate that was stated."""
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
    """The share of the time on each rung of the ladder, `fitted` and `bounded`."""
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


class PoolFigures(TypedDict):
    """Replicas of one layout."""

    tp: int
    ep: int
    replica_chips: int
    batch: int
    max_batch: int
    chips_needed: int | None
    weight_bytes: int
    kv_bytes: int
    """Both are per chip."""
    redundant_experts: int
    """The further copies of routed experts that each layer has room for, where `ep` does not divide them."""


class ModelFigures(Placement, PoolFigures, Confidence):
    """`definitions` says what each figure means. Those of a phase that the chips do not run are null."""

    ttft_ms: float | None
    tpot_ms: float | None
    decode_step_ms: float | None
    tokens_per_s_per_chip: float
    prefill_tokens_per_s_per_chip: float | None
    decode_tokens_per_s_per_chip: float | None
    hbm_bytes: int
    """The HBM of one chip."""
    pools: dict[str, PoolFigures] | None
    """With phase `split`: `prefill` and `decode`. The plan's own layout is the decode pool's, and its
    `chips_needed` is the sum."""
    padding: list[str]


class ModelPlan(ModelName, ModelFigures, Terms):
    status: Literal["ok"]
    kind: Literal["model"]
    chip_cores: dict[str, int]
    demand: dict[str, Value]
    """What was asked, defaults filled in."""
    rates: dict[str, Value]
    """The rates behind the lines that have no tiling."""
    prefill: Breakdown | None
    decode: Breakdown | None


RefusedStatus = Literal["does-not-fit", "too-slow", "invalid", "no-tiling"]


class Remedy(TypedDict):
    """A plan that works, in place of one that was refused."""

    options: dict[str, float]
    """What to add to the request, or change in it."""
    replica_chips: int
    chips_needed: int | None


class Refused(Placement):
    status: RefusedStatus
    reason: str
    remedies: list[Remedy]
    smallest_layout: dict[str, int] | None
    """With `does-not-fit`: the `tp`, `ep` and `chips` of the smallest layout that fits and keeps the limits.

    If none keeps them, it is the one that comes nearest.
    """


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
    options: NotRequired[dict[str, str]]
    """In a comparison: the `chip` and `dtype` that ask for this plan alone."""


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
