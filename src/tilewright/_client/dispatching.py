"""A dispatch request from a caller's arguments. Files are read, and device runs made, in this process."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from tilewright._client.backend import Backend
from tilewright._client.record import Document
from tilewright._client.values import Values, plain
from tilewright.errors import InputError
from tilewright.service.dispatch.fields import DEFAULT_RUNS, RUNS, WEIGHINGS
from tilewright.service.dispatch.options import RangeOptions
from tilewright.service.dispatch.request import with_files
from tilewright.service.request import Options, parse_options
from tilewright.service.sources import Workload, read_source
from tilewright.tuner.runners.callable import Benchmark, CallableRunner


def dispatch(
    backend: Backend, values: Values, shapes: object, weights: object, run: Benchmark | None, runs: int | None
) -> list[Document]:
    """Return the tables of a call. `values` hold its operator and its other options."""
    catalogue = backend.catalogue()
    sizes = {
        name: values.pop(name) for name in catalogue.operator(values["op"]).shape_fields if name in values
    }
    values, source, calls = plain(values), None, None
    if isinstance(shapes, Mapping) and "model_type" in shapes:
        values["config"] = plain(shapes)
    elif isinstance(shapes, os.PathLike) or (isinstance(shapes, str) and os.path.isfile(shapes)):  # noqa: PTH113
        source = _read(shapes, parse_options(values, catalogue, RangeOptions))
    elif shapes is None:
        values["shapes"], sizes = [_with_ranges(sizes)], {}
    else:
        values["shapes"] = list(map(_with_ranges, _listed(shapes)))
    if sizes:
        raise InputError(f"the shapes already give {', '.join(sizes)}; give each size once")
    if isinstance(weights, os.PathLike | str) and weights not in WEIGHINGS:
        calls = _read(weights, replace(parse_options(values, catalogue, RangeOptions), config_values={}))
    else:
        values["weights"] = plain(weights)
    request = plain(with_files(values, source, calls))
    if run is None:
        if runs is not None:
            raise InputError(
                "runs confirm a table on a device, so they need run, a function that times a tiling"
            )
        return backend.dispatch(request)
    if not callable(run):
        raise InputError("run must be a function of a problem and a tiling that returns microseconds")

    from tilewright.service.dispatch.confirming import Confirmation

    confirmation = Confirmation(backend.dispatch, backend.study_store(), catalogue, CallableRunner(run))
    return list(
        map(dict, confirmation.tables(request, int(str(RUNS.parse(DEFAULT_RUNS if runs is None else runs)))))
    )


def _read(path: str | os.PathLike[str], options: Options) -> Workload:
    return read_source(Path(path), os.fspath(path), options)


def _listed(shapes: object) -> list[Any]:
    if isinstance(shapes, str | Mapping) or not isinstance(shapes, Iterable):
        return [shapes]
    items = list(shapes)
    is_one = any(isinstance(each, range) or not isinstance(each, Iterable) for each in items)
    return [items] if is_one else items


def _with_ranges(value: object) -> object:
    """Return a shape, or one of its sizes, with each `range` as the text that requests use."""
    if isinstance(value, range):
        if not value or value.step < 0:
            raise InputError(f"{value} must rise, and hold at least one size")
        return f"{value[0]}..{value[-1]}:{value.step}"
    if isinstance(value, Mapping):
        return {name: _with_ranges(each) for name, each in value.items()}
    return list(map(_with_ranges, value)) if isinstance(value, list | tuple) else value
