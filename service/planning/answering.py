"""Use case: a plan or a comparison for whatever a file holds."""

from collections.abc import Mapping
from typing import BinaryIO

from tilewright.service.planning.documents import Answer
from tilewright.service.planning.models import plan_model
from tilewright.service.planning.request import parse_request
from tilewright.service.planning.workloads import plan_workload
from tilewright.service.request import Options
from tilewright.service.sources import Workload, read_source
from tilewright.service.workspace import Workspace
from tilewright.tuner.readers.model_config import find_config, parse_config

MAX_SHAPES = 100_000


def answer(
    workspace: Workspace, file: BinaryIO, name: str, values: Mapping[str, object], limit: int = MAX_SHAPES
) -> Answer:
    """Return the plan or the comparison for a file.

    `file` is seekable, and holds a config.json, a table or a profile; `name` is only ever shown. `values` are
    as for `parse_request`. Raises `InputError`; a plan that cannot work is an answer.
    """
    request = parse_request(values, workspace.catalogue)
    if (config := find_config(file)) is not None:
        return plan_model(workspace, parse_config(config), request)

    def read(options: Options) -> Workload:
        file.seek(0)
        return read_source(file, name, options, limit=limit)

    return plan_workload(workspace, read, request)
