"""The command line: the commands that `tilewright.service.cli.commands` holds, and how their errors end."""

import atexit
import gc
import logging
import os
import sys
from collections.abc import Sequence

import click

from tilewright.analytical.errors import InputError, NoTilingError
from tilewright.analytical.fields import MAX_SIZE
from tilewright.service.cli import commands
from tilewright.service.cli.options import with_added_options
from tilewright.service.cli.text import printable
from tilewright.service.discovery import modules_of
from tilewright.service.workspace import Workspace
from tilewright.storage.errors import StoreError


class _Commands(click.Group):
    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        return name, command and with_added_options(command, ctx, rest), rest


@click.group(
    cls=_Commands,
    commands=[each.command for each in modules_of(commands)],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    epilog="TILEWRIGHT_DATABASE_URL names the store. The default is SQLite in your data directory.",
)
@click.version_option(package_name="tilewright")
@click.pass_context
def tilewright(context: click.Context) -> None:
    """Tune, store and serve the tilings of Huawei Ascend kernels."""
    if sys.stderr.isatty():
        notices = logging.getLogger("tilewright")
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("\r\x1b[K%(message)s"))  # over any progress bar
        notices.handlers, notices.propagate = [handler], False
        notices.setLevel(logging.INFO)
    context.call_on_close(context.ensure_object(Workspace).close)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its status: 0 on success, 1 if a problem failed, and 2 for bad input."""
    if arguments is None:
        _spare_the_collector()
    try:
        status = tilewright.main(arguments, "tilewright", standalone_mode=False)
        sys.stdout.flush()
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return 2
    except click.NoSuchOption as error:
        negative = error.option_name[1:2].isdigit()
        sizes = f"sizes must be whole numbers from 1 to {MAX_SIZE}, not negative"
        return _fail(sizes if negative else error.format_message(), 2)
    except click.ClickException as error:
        return _fail(error.format_message(), 2)
    except NoTilingError as error:
        return _fail(str(error), 1)
    except (click.Abort, KeyboardInterrupt):
        return _fail("interrupted; what had finished is kept", 130)
    except (InputError, StoreError) as error:
        return _fail(str(error), 2)
    except OSError as error:
        # If it was stdout that failed, Python's own flush at exit would fail again, and say so at length.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1 if isinstance(error, BrokenPipeError) else _fail(str(error), 2)
    return int(status or 0)


def _spare_the_collector() -> None:
    """Cut the cycle collector's passes over the imported libraries, which took a third of a short command."""
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)


def _fail(message: str, status: int) -> int:
    click.echo(f"error: {printable(message)}", err=True)
    return status
