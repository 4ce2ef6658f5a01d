"""The client: the same typed calls on a local store and on a server."""

from __future__ import annotations

import json
import os
import weakref
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, SupportsIndex, overload

from tilewright._client.backend import Backend
from tilewright._client.files import file_path, look_up, read_items
from tilewright._client.record import Document
from tilewright._client.values import Problem, Values, listed, named, parse_request, plain, to_text
from tilewright.dispatch import Dispatch
from tilewright.errors import InputError, NoTilingError, StoreError
from tilewright.jobs import Jobs
from tilewright.results import (
    Bank,
    Explained,
    Export,
    Failure,
    History,
    Illegal,
    Kernel,
    Plan,
    Result,
    outcome,
)
from tilewright.service.request import FILTER_FIELDS, Wanted

if TYPE_CHECKING:
    from optuna.samplers import BaseSampler

    from tilewright.analytical.estimator import Estimator
    from tilewright.analytical.operator import Task
    from tilewright.service import results
    from tilewright.tuner.runners.callable import Benchmark
    from tilewright.tuner.study import Study

_One = str | Mapping[str, Any] | tuple[SupportsIndex, ...] | list[int] | None
_Many = Iterable[Problem] | os.PathLike[str]


def connect(
    url: str | None = None,
    *,
    token: str | None = None,
    timeout: float = 30.0,
    cache: bool | str | os.PathLike[str] = True,
) -> Client:
    """Return a client of the default store, of a database URL, or of the server at an http(s) URL.

    The other arguments are for a server. `timeout` is the most seconds to wait for one answer. `cache` is
    the folder that keeps the answers of `best` for when the server is down, or False to keep none.
    """
    if not isinstance(url, str | None):
        raise InputError("url must be text, such as sqlite:////path/to/file.db or http://host:8000")
    if url and url.strip().lower().startswith(("http://", "https://")):
        from tilewright._client.remote import RemoteBackend

        return Client(partial(RemoteBackend, url.strip(), token, timeout, cache))
    if token is not None:
        raise InputError("a token is for a server, whose URL starts with http:// or https://")
    from tilewright._client.local import LocalBackend

    return Client(partial(LocalBackend, url))


class Client:
    """What `connect` returns. Threads may share it, and a forked process may go on using it.

    A problem is a SHAPE such as `"128x7168x2048"`, its sizes, or a mapping of its fields. The options have
    the names of the command line's, with `pins` for `--set`, and hold for every problem of the call.
    A call for one problem raises its error. In a list of problems, a bad one becomes a `Failure`.
    The path of a table, a profile or a model's config stands for the list of its problems.
    """

    def __init__(self, open_backend: Callable[[], Backend]) -> None:
        self._connections = _Connections(open_backend)
        self._backend = self._connections.current
        self._backend()
        self.jobs = Jobs(self._backend)
        weakref.finalize(self, self._connections.close)

    @overload
    def best(self, op: str, problems: _One = None, **options: Any) -> Result: ...
    @overload
    def best(self, op: str, problems: _Many, **options: Any) -> list[Result | Failure]: ...
    def best(self, op: str, problems: object = None, **options: Any) -> Result | list[Result | Failure]:
        """Return the stored best tiling, or else an instant estimate. A lookup never measures."""
        if path := file_path(problems):
            backend, values = self._backend(), plain(named(options))
            items = read_items(path, op, values, backend.catalogue(), to_tune=False)
            return _outcomes(look_up(backend.best, items, values), False)
        shapes, alone = listed(problems)
        return _outcomes(self._backend().best(op, shapes, named(options)), alone)

    @overload
    def tune(self, op: str, problems: _One = None, **options: Any) -> Result: ...
    @overload
    def tune(self, op: str, problems: _Many, **options: Any) -> list[Result | Failure]: ...
    def tune(
        self,
        op: str,
        problems: object = None,
        *,
        run: Benchmark | None = None,
        trials: int | None = None,
        time_limit: float | None = None,
        seed: int = 0,
        sampler: str | BaseSampler = "default",
        label: str = "",
        retry_failed: bool = False,
        progress: bool | None = None,
        **options: Any,
    ) -> Result | list[Result | Failure]:
        """Search for the fastest tiling in this process, and store each run and each result as it comes.

        `run(problem, tiling)` returns microseconds, and its exception is a failed run. Without it, our
        simulator times the tilings. `trials` and `time_limit`, in seconds, are for each problem.
        """
        from tilewright._client.tuning import parse_plan, tune_all

        settings = parse_plan(
            sampler, retry_failed, trials=trials, time_limit=time_limit, seed=seed, label=label
        )
        if path := file_path(problems):
            values, catalogue = plain(named(options)), self._backend().catalogue()
            items, alone = read_items(path, op, values, catalogue, to_tune=True), False
        else:
            shapes, alone = listed(problems)
            items = self._items(op, shapes, options)
        return _outcomes(tune_all(self._backend().study_store(), items, run, *settings, progress), alone)

    def study(
        self,
        op: str,
        problems: Problem | Iterable[Problem] | None = None,
        *,
        trials: int | None = None,
        time_limit: float | None = None,
        seed: int = 0,
        sampler: str | BaseSampler = "default",
        label: str = "",
        retry_failed: bool = False,
        **options: Any,
    ) -> Study:
        """Return the search of `tune` as a study to `ask` and `tell`, which stores what it is told."""
        from tilewright._client.tuning import parse_plan
        from tilewright.service.tuning import StoredStudy

        plan, label = parse_plan(
            sampler, retry_failed, trials=trials, time_limit=time_limit, seed=seed, label=label
        )
        tasks = list(map(_task, self._items(op, listed(problems)[0], options)))
        return StoredStudy(self._backend().study_store(), tasks, plan, None, label)

    def add_kernel(self, declaration: str | os.PathLike[str] | Mapping[str, Any]) -> Kernel:
        """Declare a kernel, or edit the one of its name. The argument is a TOML file's path, or a mapping."""
        from tilewright.tuner.readers.kernel_file import read_declaration

        is_path = isinstance(declaration, str | os.PathLike)
        document = read_declaration(Path(str(declaration))) if is_path else declaration
        return Kernel(self._backend().add_kernel(plain(document)))

    def remove_kernel(self, name: str) -> Kernel:
        """Stop serving a kernel. Its results and runs stay stored, and return if it is added again."""
        return Kernel(self._backend().remove_kernel(name))

    def kernels(self) -> list[Kernel]:
        """Return the declared kernels."""
        return list(map(Kernel, self._backend().kernels()))

    def estimator(self, op: str, **options: Any) -> Estimator:
        """Return what `tilewright.estimator` does, also for the chips that were added here."""
        from tilewright.estimates import make_estimator

        return make_estimator(self._backend().catalogue(), op, options)

    def task(self, op: str, problem: Problem | None = None, **options: Any) -> Task:
        """Return one validated problem, as a `TilingSampler` and `Study.result` take it."""
        shapes, alone = listed(problem)
        if not alone:
            raise InputError("this call takes one problem, not a list of them")
        return _task(self._items(op, shapes, options)[0])

    def explain(self, op: str, problem: Problem | None = None, **options: Any) -> Explained | Illegal:
        """Explain what `best` gives, or the tiling that `pins` spells out, or name the rules it breaks."""
        filters = {each.name: options.pop(each.name) for each in FILTER_FIELDS if each.name in options}
        document = self._backend().explain(op, _values(self.task(op, problem, **options)) | plain(filters))
        return Explained(document) if document["status"] == "ok" else Illegal(document)

    def export(
        self, op: str | None = None, problems: Problem | Iterable[Problem] | None = None, **options: Any
    ) -> Export:
        """Return what `best` gives as code or as a table, in the `format` that the options name.

        The default is a snippet for one problem, and a header for a list or for `all=True`.
        """
        shapes, alone = listed(problems)
        if not shapes:
            raise InputError("no problem was given")
        values = named(options, op=op, shapes=None if problems is None else shapes)
        if alone and problems is not None and "namespace" not in values:
            values.setdefault("format", "snippet")
        return Export(self._backend().export(plain(values)))

    def export_bank(
        self,
        folder: str | os.PathLike[str],
        problems: Problem | Iterable[Problem] | None = None,
        **options: Any,
    ) -> Bank:
        """Merge into a folder for `TUNE_BANK_PATH` the stock MatMulV3's tilings that beat the library.

        With no problems it takes all that are stored. If none qualifies, it raises `NoTilingError`.
        """
        from tilewright.tuner.bank.folder import merge

        report = self.export("matmul", problems, **options | {"format": "bank"}).text
        return Bank(merge(Path(folder), json.loads(report)))

    def plan(self, load: str | os.PathLike[str] | Mapping[str, Any] | Iterable[Any], **options: Any) -> Plan:
        """Return how many chips a load needs. It is a path, a model's config, or a workload's rows.

        A list as an option's value asks for a comparison. A plan that cannot work is not `ok`.
        """
        from tilewright.tuner.readers.model_config.checkpoint import read_checkpoint

        if isinstance(load, str | os.PathLike):
            load = read_checkpoint(Path(load)) or load
        try:
            content = (
                Path(load).read_bytes() if isinstance(load, str | os.PathLike) else to_text(load).encode()
            )
        except OSError as error:
            raise InputError(f"cannot read {load}: {error.strerror}") from None
        return Plan(self._backend().plan(content, plain(named(options))))

    def dispatch(
        self,
        op: str,
        shapes: object = None,
        *,
        variants: int | None = None,
        weights: str | os.PathLike[str] | Iterable[Mapping[str, Any]] | None = None,
        run: Benchmark | None = None,
        runs: int | None = None,
        **options: Any,
    ) -> Any:
        """Return a `Dispatch`: at most so many variants, and the ranges of shapes that each serves.

        A size may be a `range`, or text as in `"1..8192x7168x2048"`. `shapes` may also be a list, a file's
        path or a model's config; several kinds of problem give a list of tables. `weights` is `"even"`,
        `"misses"`, a profile's path, or problems with their `calls`. `run` confirms it in `runs` runs.
        """
        from tilewright._client.dispatching import dispatch

        values = named(options, op=op, variants=variants)
        tables = list(map(Dispatch, dispatch(self._backend(), values, shapes, weights, run, runs)))
        return tables[0] if len(tables) == 1 else tables

    def history(self, op: str, problem: Problem | None = None, **options: Any) -> History:
        """Return every stored result of one problem, with its id, and every withdrawal."""
        return History(self._backend().history(op, _values(self.task(op, problem, **options))))

    def withdraw(self, result_id: int, reason: str) -> History:
        """Stop serving a result's tiling for its problem. Nothing is deleted. `history` has the ids."""
        return History(self._backend().withdraw(_result_id(result_id), str(reason)))

    def restore(self, result_id: int) -> History:
        """Undo `withdraw`."""
        return History(self._backend().restore(_result_id(result_id)))

    def flush(self) -> None:
        """Write the counts of missed lookups now. Otherwise a later lookup does, or `close`."""
        self._backend().flush()

    def close(self) -> None:
        """Close the connections. A later call opens them again."""
        self._connections.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _items(self, op: str, shapes: list[Any], options: Values) -> list[Wanted | results.Failure]:
        request = parse_request(op, plain(named(options)), self._backend().catalogue(), filters=False)
        return list(request.listed_tasks(plain(shapes)))


class _Connections:
    """A backend for each process, because a forked child must neither use nor close its parent's."""

    def __init__(self, open_backend: Callable[[], Backend]) -> None:
        self._open, self._by_process = open_backend, dict[int, Backend]()

    def current(self) -> Backend:
        return self._by_process.get(pid := os.getpid()) or self._by_process.setdefault(pid, self._open())

    def close(self) -> None:
        if backend := self._by_process.get(os.getpid()):
            backend.close()


def _outcomes(documents: list[Document], alone: bool) -> Result | list[Result | Failure]:
    if not alone:
        return list(map(outcome, documents))
    if (status := documents[0]["status"]) == "ok":
        return Result(documents[0])
    raise {"invalid": InputError, "no-tiling": NoTilingError}.get(status, StoreError)(documents[0]["reason"])


def _task(item: Wanted | results.Failure) -> Task:
    if not isinstance(item, Wanted):
        raise InputError(item["reason"])
    return item.task


def _values(task: Task) -> Values:
    fields = {name: value for name, value in task.fields().items() if name != "op"}
    return {**fields, "set": dict(task.pins), "allow": list(task.allow)}


def _result_id(value: object) -> int:
    if not isinstance(value, SupportsIndex) or isinstance(value, bool):
        raise InputError("give a result's id, a whole number that `history` shows")
    return value.__index__()
