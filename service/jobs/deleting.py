"""Use case: delete jobs that have ended. The results and runs that they stored stay."""

from collections.abc import Sequence

from typing_extensions import TypedDict

from tilewright.analytical.errors import InputError
from tilewright.analytical.fields import quote, real_number
from tilewright.service.jobs.documents import OPEN_STATES
from tilewright.service.jobs.status import job_status
from tilewright.service.workspace import Workspace

_DAY_S = 24 * 3600


class Deleted(TypedDict):
    """The jobs that were deleted."""

    deleted: list[str]
    """Their ids."""


def delete_jobs(workspace: Workspace, ids: Sequence[str] = (), older_than_days: object = None) -> Deleted:
    """Delete the named jobs, or all that ended over so many days ago.

    Raises `NotFoundError` for an unknown id and `InputError` for an open job, and then deletes nothing.
    """
    if bool(ids) == (older_than_days is not None):
        raise InputError("give either the ids of the jobs to delete, or how many days ago they ended")
    for job in (job_status(workspace, each) for each in ids):
        if job["state"] in OPEN_STATES:
            raise InputError(f"job {job['id']} is {job['state']}; cancel it first, or wait for its end")
    if not ids:
        if (days := real_number("the number of days", older_than_days)) < 0:
            raise InputError(f"the number of days must be 0 or more, not {quote(older_than_days)}")
        ids = workspace.store.ended_jobs.older_than(days * _DAY_S)
    return {"deleted": [each for each in ids if workspace.store.ended_jobs.delete(each)]}
