"""Jobs: batches that workers tune while the caller does something else."""

import os
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from tilewright._client.backend import Backend
from tilewright._client.files import file_path
from tilewright._client.values import Problem, listed, named, plain
from tilewright.errors import InputError
from tilewright.results import Failure, Job, Result, outcome

_POLL_SECONDS = 0.25
_MOST_LISTED = 1000


class Jobs:
    """The jobs of one store, as `Client.jobs`. A call takes a job or its id."""

    def __init__(self, backend: Callable[[], Backend]) -> None:
        self._backend = backend

    def submit(
        self, op: str, problems: Problem | Iterable[Problem] | os.PathLike[str] | None = None, **options: Any
    ) -> Job:
        """Queue the problems, or those of a file. The options are those of `tilewright jobs submit`."""
        if path := file_path(problems):
            return Job(self._backend().submit_job_file(path, plain(named(options, op=op))))
        return Job(self._backend().submit_job(plain(named(options, op=op, shapes=listed(problems)[0]))))

    def submit_model(self, config: Mapping[str, Any], **options: Any) -> Job:
        """Queue the shapes that serving a model runs. `config` is the content of its config.json."""
        if not isinstance(config, Mapping):
            raise InputError("config must be the content of a model's config.json, as a mapping")
        return Job(self._backend().submit_job(plain(named(options, config=config))))

    def get(self, job: Job | str) -> Job:
        """Return the job as it stands now."""
        return Job(self._backend().job(_id(job)))

    def wait(self, job: Job | str, timeout: float | None = None, progress: bool | None = None) -> Job:
        """Return the job once it has ended. After `timeout` seconds it raises `TimeoutError`."""
        from tilewright._client.progress import progress_bar

        started, now = time.monotonic(), self.get(job)
        with progress_bar(f"Job {now.id}", now.total, progress) as bar:
            while now.state in ("queued", "running"):
                if timeout is not None and time.monotonic() - started >= timeout:
                    cause = now.blocked or f"{now.done} of {now.total} are done"
                    raise TimeoutError(f"job {now.id} is still {now.state}: {cause}")
                bar.set_postfix_str(now.blocked or "", refresh=False)
                bar.update(now.done - bar.n)
                time.sleep(_POLL_SECONDS)
                now = self.get(job)
            bar.update(now.done - bar.n)
        return now

    def results(self, job: Job | str) -> list[Result | Failure]:
        """Return the outcomes of the problems that have ended so far, in the order of the submission."""
        return list(map(outcome, self._backend().job_results(_id(job))))

    def cancel(self, job: Job | str) -> Job:
        """Stop the job. Its results so far are kept."""
        return Job(self._backend().cancel_job(_id(job)))

    def retry(self, job: Job | str) -> Job:
        """Queue the job's failed and cancelled problems again."""
        return Job(self._backend().retry_job(_id(job)))

    def delete(self, *jobs: Job | str, older_than_days: float | None = None) -> list[str]:
        """Delete these jobs, or all that ended over so many days ago, and return their ids.

        Only a job that has ended can be deleted. Its tuned results stay in the store.
        """
        return list(self._backend().delete_jobs([_id(each) for each in jobs], older_than_days)["deleted"])

    def list(self, state: str | None = None, offset: int = 0, limit: int = 50) -> list[Job]:
        """Return the jobs, newest first."""
        if offset < 0 or not 1 <= limit <= _MOST_LISTED:
            raise InputError(f"offset must be 0 or more, and limit from 1 to {_MOST_LISTED}")
        return [Job(each) for each in self._backend().jobs(state, offset, limit)]


def _id(job: Job | str) -> str:
    return job.id if isinstance(job, Job) else str(job)
