"""What a submission may say besides its problems. The command line and the REST API share these names."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple, cast

from tilewright.analytical.errors import InputError
from tilewright.analytical.fields import Field, choice, flag, quote, real_number, size
from tilewright.service.jobs.documents import JobSettings
from tilewright.service.request import LABEL_FIELD, parse_values
from tilewright.tuner.sampling import SAMPLERS

SIMULATOR = "simulator"
MAX_SHAPES = 100_000
MAX_UPLOAD_BYTES = 64 << 20
MAX_PRIORITY = 100


def parse_runner_name(raw: object) -> str:
    name = str(raw).strip().lower()
    if not re.fullmatch(r"[a-z0-9][a-z0-9._-]{0,63}", name):
        raise InputError(f"a runner's name is up to 64 letters, digits and ._- characters, not {quote(raw)}")
    return name


def _seconds(raw: object) -> float:
    if (seconds := real_number("time_limit", raw)) <= 0:
        raise InputError(f"time_limit must be above 0 seconds, not {quote(raw)}")
    return seconds


def _priority(raw: object) -> int:
    text = str(raw).strip()
    if not re.fullmatch(r"[+-]?[0-9]{1,9}", text) or abs(int(text)) > MAX_PRIORITY:
        raise InputError(
            f"priority must be a whole number from -{MAX_PRIORITY} to {MAX_PRIORITY}, not {quote(raw)}"
        )
    return int(text)


def _name(raw: object) -> str:
    return "".join(filter(str.isprintable, str(raw)[:200])).strip()


PRIORITY_FIELD = Field(
    "priority",
    "integer",
    f"From -{MAX_PRIORITY} to {MAX_PRIORITY}; higher goes first. Default: 0.",
    _priority,
    default=0,
)
TUNING_FIELDS = (
    size("trials", "Runs per problem; the problems of one `tune` share theirs."),
    Field("time_limit", "number", "Seconds per problem. A run that has begun is finished.", _seconds),
    size("seed", "The same seed gives the same result.", 0, 2**32 - 1),
    choice(
        "sampler", "What chooses the candidates: by default our own search, or else TPE or chance.", SAMPLERS
    ),
    replace(LABEL_FIELD, help="Names the kernel's version. Times compete only under one label."),
)
"""The settings that a job shares with `tilewright tune`."""
SUBMISSION_FIELDS = (
    Field(
        "recipe",
        "string",
        f"The named runner of a worker that times the candidates. Default: {SIMULATOR}.",
        parse_runner_name,
        default=SIMULATOR,
    ),
    *TUNING_FIELDS,
    flag("force", "Also tune the problems that have been tuned before."),
    PRIORITY_FIELD,
    Field("name", "string", "What to call the job in lists.", _name),
)
_DEFAULTS = JobSettings(recipe=SIMULATOR, trials=None, time_limit=None, seed=0, label="", force=False)


class Submission(NamedTuple):
    settings: JobSettings = _DEFAULTS
    priority: int = 0
    name: str = ""


def parse_submission(values: Mapping[str, object]) -> Submission:
    """Read the `SUBMISSION_FIELDS` among `values`. Blank ones take their defaults."""
    given = parse_values(SUBMISSION_FIELDS, values)
    priority, name = given.pop("priority", 0), given.pop("name", "")
    if given.get("sampler") == "default":
        del given["sampler"]  # Jobs merge only if their settings are equal.
    return Submission(cast(JobSettings, {**_DEFAULTS, **given}), priority, name)


def queue_name(runner_name: str, chip: str | None) -> str:
    """Return the queue of a named runner on a chip. A worker listens only to those that it can serve."""
    return runner_name if runner_name == SIMULATOR else f"{runner_name} on {chip}"
