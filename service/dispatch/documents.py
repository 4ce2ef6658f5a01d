"""A dispatch table as every interface returns it."""

from typing import Any, NotRequired

from typing_extensions import TypedDict

Range = TypedDict(
    "Range",
    {"from": int | list[int], "to": int | list[int], "step": NotRequired[int | list[int]], "variant": int},
)
"""Both ends are served. With several `sizes`, each of the three is a list in their order."""


class Loss(TypedDict):
    variants: int
    mean_loss: float
    worst_loss: float


class Launches(TypedDict):
    """What is worked out for each shape, for those who cannot call Tilewright."""

    keys: list[str]
    """The sizes that vary. A row holds one value of each but the last, which it holds a stretch of."""
    step: int
    fields: list[str]
    settings: list[str]
    """What else the kernel takes at run time, such as catlass's swizzle. These are no fields of a tiling."""
    whole: dict[str, str]
    """The size that a field equals where a row gives it 0."""
    rows: list[list[int]]
    """Sorted. Each has the first value of each key, the last of the last key, its variant, `fields` and
    `settings`."""


class Run(TypedDict):
    problem: dict[str, Any]
    tiling: dict[str, Any]


class Dispatch(TypedDict):
    """The variants of one kind of problem, and the ranges that each serves."""

    status: str
    variants: list[dict[str, Any]]
    """The fields that are fixed at compile time."""
    ranges: list[Range]
    mean_loss: float | None
    worst_loss: float | None
    """The time over that of the best tiling known for the shape, less 1. Null if nothing predicts times."""
    loss_against: str | None
    """Where that tiling is from: `search`, of all legal ones; `runs`, only those that have run; or `cost`,
    only some that were drawn. In the last two, an untried tiling may be much faster."""
    worst_shape: str | None
    sizes: list[str]
    """The sizes that vary."""
    problem: dict[str, Any]
    """The operator, the chip, and every field and size that does not vary."""
    pins: dict[str, Any]
    allow: list[str]
    shape: str
    """The hull of the ranges, such as `1..8192x7168x2048`."""
    shapes: int
    weights: str
    """`even`, `misses` or `calls`."""
    shares: list[float]
    """The weight that each variant serves."""
    derived: list[dict[str, int]]
    """For each variant, what else its kernel takes, such as `kL1`."""
    evidence: str
    error_band: float | None
    measured_shapes: int
    """At how many shapes the table's own tiling has run on a device."""
    known_runs: int
    """The good device runs that the choice took into account."""
    fragile_shapes: int
    """At how many shapes no variant stands up to skewed groups."""
    by_variants: list[Loss]
    """The losses on a sample of the shapes, for each number of variants that gains anything."""
    caution: NotRequired[str]
    launches: Launches
    next_runs: NotRequired[list[Run]]
    """If asked for: the runs that would tell most about the choice, in order."""
