"""What the Python API returns. The fields are those of `--json` and of the REST API, as attributes."""

from datetime import datetime
from typing import Any

from tilewright._client.record import Record
from tilewright.analytical.evidence import Evidence


class Outcome(Record):
    """The answer for one problem, good or bad."""

    status: str
    problem: dict[str, Any]

    @property
    def ok(self) -> bool:
        return self.status == "ok"


class Failure(Outcome):
    """Why one problem of many has no result. Its `status` is `invalid`, `no-tiling` or `error`."""

    reason: str


class Library(Record):
    """What the vendor's library takes for the same problem, and the gain over it."""

    time_us: float
    evidence: Evidence
    error_band: float | None
    speedup: float | None
    """The library's time over the result's, or None if a device timed only the result."""
    noise: float | None
    """How far above 1 a measured `speedup` could be by chance."""


class Advice(Record):
    """A change to the problem itself, such as padding K, that the model expects to gain over a tenth."""

    kind: str
    changes: dict[str, Any]
    time_us: float
    gain: float


class Baseline(Record):
    """The tiling that the same kernel would run without tuning."""

    tiling: dict[str, Any]
    time_us: float
    evidence: Evidence
    requires: list[str]
    speedup: float | None
    """The baseline's time over the result's, or None if they rest on different evidence."""


class Search(Record):
    """How a tuned result was found."""

    runs: int
    seed: int
    cut_short: bool
    stages: dict[str, int]


class Neighbour(Record):
    """The tuned shape whose tiling was fitted to the one asked for."""

    shape: str
    evidence: Evidence


class Withheld(Record):
    """A stored tiling that is not served, and why."""

    tiling: dict[str, Any]
    state: str
    reason: str


class Result(Outcome):
    """A tiling that is legal for exactly this problem, and what its time rests on."""

    tiling: dict[str, Any]
    time_us: float | None
    """It is None only for an untuned problem of a kernel that has no cost model."""
    evidence: Evidence
    origin: str
    requires: list[str]
    """The fixes that the kernel's source must have, or this tiling gives wrong output."""
    caution: str | None
    checked: bool
    cached: bool
    """Whether the server was unavailable, so that this is the last answer that it gave."""
    stale: bool
    stale_reason: str | None
    error_band: float | None
    bound_us: float | None
    pins: dict[str, Any]
    allow: list[str]
    chip_cores: dict[str, int]
    toolchain: str | None
    label: str | None
    cache: str | None
    """The state of L2 in which the kernel was timed: `cold` or `warm`."""
    pipes_us: dict[str, float]
    library: Library | None
    baseline: Baseline | None
    advice: list[Advice]
    search: Search | None
    neighbour: Neighbour | None
    withheld: list[Withheld]


class Violation(Record):
    """A rule that a tiling breaks."""

    rule: str
    message: str
    needed_bytes: int | None
    available_bytes: int | None


class BufferUse(Record):
    """How much of one on-chip buffer a tiling takes."""

    name: str
    used_bytes: int
    capacity_bytes: int


class Timing(Record):
    """A simulated time, and the busy time of each pipe."""

    task_us: float
    pipes_us: dict[str, float]


class Explanation(Record):
    """Where a tiling's time and buffers go."""

    limit: str
    bottleneck: str
    estimated_us: float
    simulated: Timing
    roofline_us: dict[str, float]
    traffic_bytes: dict[str, int]
    buffers: list[BufferUse]
    operations: int
    details: dict[str, str]
    skewed_us: dict[str, float]


class Explained(Result):
    """A result with its explanation."""

    explanation: Explanation | None
    """It is None only for a kernel that has no model to explain it."""


class Illegal(Failure):
    """A tiling that the caller spelt out, and the rules that it breaks."""

    tiling: dict[str, Any]
    violations: list[Violation]


class BankEntry(Record):
    """One line of a knowledge bank, and the result that it comes from."""

    problem: dict[str, Any]
    file: str
    """Its path below the bank's folder."""
    record: dict[str, Any]
    """The line itself, with the tiling as `knowledge`."""
    time_us: float
    evidence: Evidence
    library: Library
    caution: str | None
    """What to know before relying on it, such as that aclnn may never look the shape up."""


class RemovedEntry(Record):
    """An entry of an earlier export that has since failed, been withdrawn or proved slower."""

    problem: dict[str, Any]
    file: str
    reason: str


class Bank(Record):
    """What an export did to the folder of a knowledge bank."""

    entries: list[BankEntry]
    left_out: list[Failure]
    removed: list[RemovedEntry]
    kept: int
    """How many other entries the same files hold."""


class Export(Record):
    """Tilings as code or as a table."""

    text: str
    left_out: int
    """How many problems have no tiling. The text names each, with the reason."""


class Kernel(Record):
    """A declared kernel."""

    name: str
    digest: str
    """Identifies the declaration's content."""
    combinations: int
    """The number of tilings before any rule is applied."""
    declaration: dict[str, object]
    change: str | None
    """From `add_kernel`: `added`, `edited` or `unchanged`. From `remove_kernel`: `removed`."""


class PastResult(Record):
    """A stored result, and whether it still counts."""

    id: int
    state: str
    reason: str | None
    created_at: datetime
    result: Result


class Withdrawal(Record):
    """A tiling that may not be served for its problem, unless it has been restored."""

    tiling: dict[str, Any]
    reason: str
    created_at: datetime
    restored_at: datetime | None


class History(Record):
    """Every result and withdrawal of one problem, newest first."""

    problem: dict[str, Any]
    results: list[PastResult]
    withdrawals: list[Withdrawal]
    refused: list[dict[str, Any]]
    """The tilings that no estimate may offer, because they have failed or were withdrawn."""
    trials: int


class Job(Record):
    """A batch of problems for workers to tune, and how far it had got when it was read."""

    id: str
    name: str
    state: str
    """`queued`, `running`, `done`, `failed` or `cancelled`."""
    done: int
    total: int
    failed: int
    skipped: int
    priority: int
    blocked: str | None
    """Why no live worker can take some of its problems."""
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    notes: list[str]
    """What was left out of its file, or assumed about it."""


class PlanLine(Record):
    """One kind of launch on one chip."""

    name: str
    operator: str
    problem: dict[str, Any] | None
    tiling: dict[str, Any] | None
    calls: float
    time_us: float
    total_us: float
    share: float
    evidence: str


class Breakdown(Record):
    """Where the time of a prefill or of a decode step goes."""

    time_us: float
    bottleneck: str
    lines: list[PlanLine]


class Pool(Record):
    """The replicas that run one phase of a split plan."""

    tp: int
    ep: int
    replica_chips: int
    batch: int
    chips_needed: int | None


class Remedy(Record):
    """A plan that works, in place of one that was refused."""

    options: dict[str, float]
    """What to add to the options of `plan`, or change in them."""
    replica_chips: int
    chips_needed: int | None


class Plan(Outcome):
    """A capacity plan, a comparison of plans or a refusal. What its `kind` does not have is None or empty."""

    kind: str | None
    """`model`, `workload`, `model-comparison`, `workload-comparison` or `refusal`. A row has none."""
    reason: str | None
    remedies: list[Remedy]
    chip: str | None
    tp: int | None
    ep: int | None
    batch: int | None
    replica_chips: int | None
    pools: dict[str, Pool]
    """With `phase="split"`: `prefill` and `decode`."""
    chips_needed: int | None
    ttft_ms: float | None
    tpot_ms: float | None
    tokens_per_s_per_chip: float | None
    time_us: float | None
    error_band: float | None
    ranges: dict[str, list[float]]
    notes: list[str]
    prefill: Breakdown | None
    decode: Breakdown | None
    lines: list[PlanLine]
    failures: list[Failure]
    plans: list["Plan"]
    """The rows of a comparison, best first."""
    refused: list[Failure]


def outcome(document: dict[str, Any]) -> Result | Failure:
    """Return the typed form of one problem's answer."""
    return Result(document) if document["status"] == "ok" else Failure(document)
