"""The tilings that the nearest tuned shapes lend to a problem that has no result of its own."""

from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakKeyDictionary

import msgspec

from tilewright.analytical.errors import InputError
from tilewright.analytical.evidence import Evidence
from tilewright.analytical.operator import Task
from tilewright.service.workspace import Workspace
from tilewright.storage.best import Filters, nearest_of
from tilewright.storage.serving import Narrowing, Record, servable

if TYPE_CHECKING:
    from tilewright.storage.nearby import Stamp

_NEIGHBOURS = 4
_MOST_TRIED = 12
"""A shape lends nothing if its results have been withdrawn, or lie outside the request's pins or filters."""
_MOST_KEPT = 20_000

Frozen = tuple[tuple[str, Any], ...]
"""The items of a tiling."""


class Borrowed(NamedTuple):
    shape: str | None
    """Where it ran. A learnt tiling may have run nowhere."""
    evidence: Evidence
    tiling: Frozen


class _WithTiling(msgspec.Struct):
    tiling: dict[str, Any]


_Offers = dict[tuple[str, Filters, tuple[int, ...]], Borrowed | None]
"""What each shape lends, by the kind and the filters of the request."""
_KEPT = WeakKeyDictionary[Workspace, tuple[object, _Offers]]()
_decode = msgspec.json.Decoder(_WithTiling).decode


def borrowed(workspace: Workspace, task: Task, filters: Filters, stamp: "Stamp") -> tuple[Borrowed, ...]:
    """Return the winners of the nearest shapes that may be served to a request like this one.

    `stamp` is that of this lookup's `Nearby.survey`.
    """
    offers, kind, found = _kept_offers(workspace, stamp), task.kind, list[Borrowed]()
    nearest = islice(workspace.store.nearby.shapes(task), _MOST_TRIED)
    while keys := [(kind, filters, sizes) for sizes in islice(nearest, _NEIGHBOURS - len(found))]:
        if unread := [each for each in keys if each not in offers]:
            shapes = ["x".join(map(str, sizes)) for *_, sizes in unread]
            offers.update(zip(unread, _read_offers(workspace, task, filters, shapes), strict=True))
        found += filter(None, map(offers.get, keys))
    return tuple(found)


def _kept_offers(workspace: Workspace, stamp: "Stamp") -> _Offers:
    """Return the offers that were read since the store last changed.

    Only SQLite's stamp tells of every change, so with another database none is kept.
    """
    state, kept = (stamp, workspace.catalogue), _KEPT.get(workspace)
    if not kept or kept[0] != state or len(kept[1]) > _MOST_KEPT or not workspace.store.is_local:
        _KEPT[workspace] = kept = state, {}
    return kept[1]


def _read_offers(
    workspace: Workspace, task: Task, filters: Filters, shapes: list[str]
) -> list[Borrowed | None]:
    records = workspace.store.records.read([f"{task.problem_kind}|{shape}" for shape in shapes])
    kind, model_version, offers = task.kind, task.model_version, list[Borrowed | None]()
    for shape, record in zip(shapes, records, strict=True):
        request = Narrowing(f"{kind}|{shape}", task.pins, task.allow)
        theirs = servable(_judged(workspace, task, shape, record), request, filters)
        best = nearest_of(theirs, model_version, filters)
        offers.append(
            best and Borrowed(shape, Evidence(best.evidence), tuple(_decode(best.document).tiling.items()))
        )
    return offers


def _judged(workspace: Workspace, task: Task, shape: str, record: Record) -> Record:
    """Return a neighbour's record with today's verdicts. Only a missing verdict needs its task."""
    operator = task.operator
    if record.is_judged(operator.rules_version):
        return record
    # It was valid when it was stored, but today's checks may refuse it.
    with suppress(InputError):
        other = operator.task(task.fields() | operator.parse_shape(shape), workspace.catalogue)
        return workspace.store.judged([(other.on_chip(task.problem.chip), record)])[0]
    return Record((), {})
