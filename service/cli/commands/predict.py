"""`tilewright predict`."""

from collections.abc import Sequence
from statistics import fmean, median

import click

from tilewright.service.cli.options import exit_status, file_rows, json_option, problem_options
from tilewright.service.cli.report import show_failures
from tilewright.service.cli.text import say, say_json_list, say_table
from tilewright.service.request import Options
from tilewright.service.views.results import chip_text, shape_text
from tilewright.service.views.tables import Document
from tilewright.service.views.units import microseconds


@click.command("predict")
@click.argument("file")
@problem_options
@json_option
def command(file: str, options: Options, as_json: bool) -> int:
    """Predict the time of each row of a table.

    A row with tiling columns is simulated with that tiling. A row with none gets the time of a well-tuned
    library (matmul) or of the vendor's default tiling (swiglu). A task_us column adds the errors.
    """
    from tilewright.service.predicting import predict

    documents = list(predict(file_rows(file, options), options))
    good = [each for each in documents if each["status"] == "ok"]
    overall = _overall_error(good)
    if as_json:
        say_json_list(documents)
        if overall:
            click.echo(overall, err=True)
        return exit_status(documents)
    chips: dict[str, list[Document]] = {}
    for each in good:
        chips.setdefault(chip_text(each), []).append(each)
    for chip, results in chips.items():
        say(chip, bold=True)
        _show_table(results)
        say()
    if any(each["tiling"] is None for each in good):
        say("An estimated row has no tiling: its time is what a well-tuned library would reach.")
    if overall:
        say(overall, bold=True)
    show_failures(documents)
    return exit_status(documents)


def _overall_error(results: Sequence[Document]) -> str:
    errors = [abs(each["error"]) for each in results if "error" in each]
    if not errors:
        return ""
    figures = f"mean {fmean(errors):.1%}, median {median(errors):.1%}, worst {max(errors):.1%}"
    return f"Absolute error of the rows with task_us ({len(errors)}): {figures}"


def _show_table(results: Sequence[Document]) -> None:
    rows = [["line", "shape", "dtype", "time us", "+/-", "evidence", "task_us", "error"]]
    for each in results:
        measured = (
            [microseconds(each["measured_us"]), f"{each['error']:+.1%}"] if "error" in each else ["", ""]
        )
        predicted = [microseconds(each["time_us"]), f"{each['error_band']:.0%}", each["evidence"]]
        rows.append(
            [str(each["line"]), shape_text(each), each["problem"].get("dtype", ""), *predicted, *measured]
        )
    broken = (", ".join(dict.fromkeys(rule["rule"] for rule in each["violations"])) for each in results)
    say_table(rows, "><<>><>>", (rules and f"breaks: {rules}" for rules in broken))
