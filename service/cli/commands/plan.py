"""`tilewright plan`."""

import io
import json
from pathlib import Path
from typing import Any

import click

from tilewright.analytical.errors import InputError
from tilewright.analytical.matmul.operator import MATMUL
from tilewright.service.cli.options import existing_file, field_options, json_option
from tilewright.service.planning.fields import PLAN_FIELDS, VARIED
from tilewright.service.request import ALLOW_HELP, CHIP_FIELD, PINS_HELP
from tilewright.service.workspace import Workspace


@click.command("plan")
@click.argument("file", metavar="CONFIG|FILE")
@field_options((CHIP_FIELD, *PLAN_FIELDS), repeated=(CHIP_FIELD, *VARIED))
@click.option(
    "--chip-file",
    multiple=True,
    type=click.Path(path_type=Path),
    help="A what-if: a chip file as for `chips add`, used without being stored.",
)
@click.option("--set", multiple=True, metavar="FIELD=N", help=PINS_HELP)
@click.option("--allow", multiple=True, metavar="NAME", help=ALLOW_HELP.format(", ".join(MATMUL.allowances)))
@json_option
@click.pass_obj
def command(
    workspace: Workspace, /, file: str, chip_file: tuple[Path, ...], as_json: bool, **values: Any
) -> int:
    """Work out how many of which chip a load needs.

    CONFIG is a model's Hugging Face config.json, or its folder. With no other options, the plan is for the
    smallest layout that fits. FILE is a table of shapes with calls per second, or a profile.

    Give several values of --chip, a dtype, --tp, --ep or --batch, as in --tp 4,8, to compare them.
    """
    from tilewright.service.cli.plan_report import show_answer
    from tilewright.service.planning.answering import answer
    from tilewright.tuner.readers.chip_file import read_chip
    from tilewright.tuner.readers.model_config.checkpoint import read_checkpoint

    path = existing_file(file)
    config = read_checkpoint(path)
    values["chip"] += tuple(read_chip(each, workspace.catalogue) for each in chip_file)
    try:
        stream = io.BytesIO(json.dumps(config).encode()) if config else path.open("rb")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    with stream:
        document = answer(workspace, stream if stream.seekable() else io.BytesIO(stream.read()), file, values)
    if as_json:
        click.echo(json.dumps(document))
    else:
        show_answer(document)
    return int(document["status"] != "ok")
