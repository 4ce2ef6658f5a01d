"""The documents that every interface returns. Their docstrings are the OpenAPI descriptions."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NotRequired

# Pydantic reads the standard library's TypedDict only from Python 3.12.
from typing_extensions import TypedDict

from tilewright.analytical.errors import InputError, NoTilingError
from tilewright.analytical.evidence import Evidence
from tilewright.analytical.fields import Value
from tilewright.analytical.model import Pick, Tiling
from tilewright.analytical.operator import Task
from tilewright.analytical.operators import OPERATORS
from tilewright.service.gains import Library, estimated_library


class Advice(TypedDict):
    """A change to the problem itself that the model expects to gain over a tenth."""

    kind: str
    """Such as `pad-k`, `pad-n`, `nz-weights` or `combined`."""
    changes: dict[str, Value]
    """The fields of the problem that change, with their new values."""
    time_us: float
    """The estimated time after the change."""
    gain: float
    """The estimated time before the change, divided by `time_us`."""


class Baseline(TypedDict):
    """The tiling that a careful engineer would carry over from the vendor's sample."""

    tiling: dict[str, int | bool | str]
    time_us: float
    evidence: Evidence
    requires: list[str]
    """As in a result."""
    speedup: float | None
    """The baseline's time over the result's; null if they rest on different evidence. A prediction unless
    the evidence is `measured`."""


class Search(TypedDict):
    """How a tuned result was found."""

    stages: dict[str, int]
    """How many candidates each stage of the pruning kept, in order."""
    runs: int
    seed: int
    cut_short: bool
    """Whether the budget ended the search."""
    builds: NotRequired[int]
    """How many of the runs needed a build, because no problem of the batch had run their tilings before."""
    trials: NotRequired[int]
    """The runs for each problem that the batch was allowed, on average, if that was its only limit."""


class Subject(TypedDict):
    """The problem that was asked about, with the request's pins and allowances."""

    problem: dict[str, Value]
    """Every field of the problem, defaults filled in, with the chip's full name."""
    chip_cores: dict[str, int]
    """The chip's `cube` and `vector` cores."""
    pins: dict[str, int | bool | str]
    allow: list[str]
    shape_fields: NotRequired[list[str]]
    """For an operator that is not shipped: the fields of `problem` that make up its shape, in order."""


class Neighbour(TypedDict):
    """The tuned shape whose tiling was re-fitted to the one asked for."""

    shape: str
    evidence: Evidence


class Withheld(TypedDict):
    """A stored tiling that is not served, and why."""

    tiling: dict[str, int | bool | str]
    state: str
    """As in the problem's history: `withdrawn`, `wrong`, `failed`, `illegal` or `implausible`."""
    reason: str


class Result(Subject):
    """A tiling that is legal for exactly this problem, and what its time rests on."""

    status: Literal["ok"]
    tiling: dict[str, int | bool | str]
    time_us: float | None
    """It is null only in an estimate for an operator that has no cost model."""
    evidence: Evidence
    origin: Literal["stored", "model", "neighbour"]
    """`stored`: tuned for this very problem. Otherwise the model's pick, or a tuned neighbour's tiling."""
    neighbour: NotRequired[Neighbour]
    withheld: NotRequired[list[Withheld]]
    """With an estimate: the stored tilings of this problem that may not be served."""
    tuned_with: NotRequired[list[dict[str, Value]]]
    """With an estimate: other parameters, such as `{"kernel": "tiles"}`, with which this shape is tuned."""
    error_band: float | None
    """The relative error within which our model's time is expected to lie; null if it is not our model's."""
    bound_us: float | None
    """The time that no tiling can beat, from the chip's peak rates; null with no cost model."""
    checked: bool
    """Whether anything compared the kernel's output with a reference."""
    stale: bool
    """Tuned under another version of the model, or another toolchain or label than was asked for."""
    stale_reason: NotRequired[str]
    requires: list[str]
    """The fixes that the kernel's source must have, or this tiling gives wrong output: `disable-gemv`,
    `pad-single-row`, `mmad-barrier`. `caution` says what to change. Empty if the source can stay as it is."""
    caution: NotRequired[str]
    """What to know before using this tiling, such as a fix that the kernel needs."""
    toolchain: NotRequired[str]
    """The CANN version, or our model's. This field and those below come with tuned results only."""
    label: NotRequired[str]
    cache: NotRequired[str]
    pipes_us: NotRequired[dict[str, float]]
    """Busy time per pipe, as a mean over the cores."""
    held: NotRequired[dict[str, int | bool | str]]
    """The tiling fields that the benchmark was not given. They were held at these values, not measured."""
    library: NotRequired[Library]
    baseline: NotRequired[Baseline]
    advice: NotRequired[list[Advice]]
    search: NotRequired[Search]


class Failure(TypedDict):
    """Every error has this shape."""

    status: str
    """`invalid`: the input cannot be understood. `no-tiling`: the kernel cannot run the problem.
    `error`: anything else."""
    reason: str
    problem: NotRequired[dict[str, Value]]
    line: NotRequired[int]
    """The line of the file that the problem came from."""


class NotFoundError(InputError):
    """The user named something that the store does not hold."""


def subject(task: Task) -> Subject:
    chip, operator = task.problem.chip, task.operator
    document: Subject = {
        "problem": task.fields(),
        "chip_cores": {"cube": chip.cube_cores, "vector": chip.vector_cores},
        "pins": dict(task.pins),
        "allow": list(task.allow),
    }
    if operator.name not in OPERATORS:
        document["shape_fields"] = list(operator.shape_fields)
    return document


def shape_fields(document: Mapping[str, Any]) -> Sequence[str]:
    """Return the names of the sizes in a document's `problem`. It needs no store, so a client can call it."""
    shipped = OPERATORS.get(document["problem"]["op"])
    return shipped.shape_fields if shipped else list(document.get("shape_fields", ()))


def result(task: Task, pick: Pick, evidence: Evidence) -> Result:
    """Return the document of a tiling and its time."""
    cost, is_predicted = task.cost(), evidence in (Evidence.ESTIMATED, Evidence.SIMULATED)
    document: Result = {
        "status": "ok",
        **subject(task),  # type: ignore[typeddict-item]  # mypy cannot tell that it has no optional keys
        "tiling": pick.tiling,
        "time_us": pick.time_us,
        "evidence": evidence,
        "origin": "model" if evidence == Evidence.ESTIMATED else "stored",
        "error_band": task.error_band if cost and is_predicted else None,
        "bound_us": cost.bound_us() if cost else None,
        "checked": False,
        "stale": False,
        "requires": list(task.problem.requires(pick.tiling)),
    }
    if caution := task.problem.result_caution(pick.tiling, evidence):
        document["caution"] = caution
    # A bank's entry takes the place of the library's own tiling, so even an estimate says if it is slower.
    is_compared = evidence != Evidence.ESTIMATED or task.problem.kernel_name == "stock"
    if is_compared and (library := estimated_library(task, pick.time_us if is_predicted else None)):
        document["library"] = library
    if evidence != Evidence.ESTIMATED and (changes := advice(task)):
        document["advice"] = changes
    return document


def with_library(task: Task, document: Result) -> Result:
    """Return a result with the library's time, which a lookup leaves out of an estimate to stay quick."""
    if document["evidence"] == Evidence.ESTIMATED and (
        library := estimated_library(task, document["time_us"])
    ):
        return {**document, "library": library}
    return document


def advice(task: Task) -> list[Advice]:
    """Return the changes to the problem that would gain more than a tiling can, best first."""
    try:
        found = explainer.advice() if (explainer := task.explainer()) else []
    except NoTilingError:
        return []
    return [Advice(kind=x.kind, changes=x.changes, time_us=x.time_us, gain=x.gain) for x in found]


def untimed_result(task: Task, tiling: Tiling) -> Result:
    """Return the document of a legal tiling that nothing has timed or predicted."""
    document = result(task, Pick(tiling, 0.0), Evidence.ESTIMATED)
    document["time_us"] = None
    return document


def failure(
    error: InputError | NoTilingError, problem: dict[str, Value] | None = None, line: int | None = None
) -> Failure:
    status = "no-tiling" if isinstance(error, NoTilingError) else "invalid"
    document: Failure = {"status": status, "reason": str(error)}
    if problem is not None:
        document["problem"] = problem
    if line is not None:
        document["reason"] = f"line {line}: {error}"
        document["line"] = line
    return document
