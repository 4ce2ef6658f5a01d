"""The documents that describe jobs and workers. Their docstrings are the OpenAPI descriptions."""

from typing import Literal, NotRequired, get_args

from typing_extensions import TypedDict

State = Literal["queued", "running", "done", "failed", "cancelled"]
STATES: tuple[str, ...] = get_args(State)
OPEN_STATES = STATES[:2]


class JobSettings(TypedDict):
    """How each shape of a job is tuned."""

    recipe: str
    """The named runner that times the candidates."""
    trials: int | None
    time_limit: float | None
    seed: int
    label: str
    force: bool
    sampler: NotRequired[str]
    """What chooses the candidates, unless it is our own search."""


class Job(TypedDict):
    """A batch of problems to tune, and how far it has got."""

    id: str
    name: str
    state: State
    """`done`: every row has a result, and some may have failed. `failed`: all of them did."""
    done: int
    """The rows that have a result, failed and skipped ones included."""
    total: int
    failed: int
    skipped: int
    """The rows that were answered from the store, because they had been tuned before."""
    priority: int
    settings: JobSettings
    blocked: str | None
    """Why no live worker can take some of its rows; null if one can."""
    created_at: str
    started_at: str | None
    finished_at: str | None
    notes: list[str]
    """What was left out of its file or assumed about it, such as ignored columns and a profile's chip."""


class Submitted(Job):
    """The job that will answer a submission."""

    merged: bool
    """Whether it is an identical job that was open already."""


class Worker(TypedDict):
    """A live worker: what it announced, and what it is doing."""

    id: str
    host: str
    pid: int
    recipes: list[str]
    """Its named runners."""
    chip: str | None
    """The chip of its device. The simulator serves every chip."""
    device: int | None
    job: str | None
    faults: dict[str, str]
    """Why its host cannot measure, by runner and chip. It keeps trying, and other workers get the rows."""
    started_at: str
