"""Printing results: one result gets a card, and many get tables."""

from collections.abc import Sequence

from tilewright.service.cli.text import say, say_entry, say_json_list, show_table
from tilewright.service.views import results
from tilewright.service.views.history import results_table, withdrawal_text
from tilewright.service.views.results import setting_text, shape_text, tiling_text
from tilewright.service.views.tables import Document


def show_results(documents: Sequence[Document], as_json: bool) -> None:
    if as_json:
        say_json_list(documents)
        return
    good = [each for each in documents if each["status"] == "ok"]
    if len(good) == 1:
        show_card(good[0])
    elif good:
        kinds: dict[str, list[Document]] = {}
        for each in good:
            kinds.setdefault(setting_text(each), []).append(each)
        for kind, members in kinds.items():
            table, legend = results.table(members)
            say(kind, rest="  ", bold=True)
            show_table(table)
            say(legend)
            say()
        say(f"{len(good)} results", bold=True)
        for label, text in results.totals(good):
            say_entry(label, text)
    show_failures(documents)


def show_failures(documents: Sequence[Document]) -> None:
    failed = [each for each in documents if each["status"] != "ok"]
    if failed and len(documents) > 1:
        if len(failed) < len(documents):
            say()
        say(f"{len(failed)} of {len(documents)} failed:", bold=True)
    for each in failed:
        shape = ""
        if each["status"] != "invalid" and "op" in each["problem"]:
            # A failure does not say which of a declared kernel's fields make up its shape.
            named = (f"{name}={value}" for name, value in each["problem"].items() if name != "op")
            shape = f"{shape_text(each) or ' '.join(named)}: "
        say(f"{shape}{each['reason']}", rest="    ")


def show_heading(document: Document) -> None:
    say(results.heading(document), rest="  ", bold=True)
    say_entry("tiling", tiling_text(document["tiling"]))


def show_card(result: Document) -> None:
    show_heading(result)
    for label, text in results.card(result):
        say_entry(label, text)


def show_history(history: Document) -> None:
    say(results.heading(history), rest="  ", bold=True)
    show_table(results_table(history), empty="No result is stored.")
    for each in history["withdrawals"]:
        say()
        say(withdrawal_text(each), rest="    ")
        say(tiling_text(each["tiling"]), "    ", "    ")
    if history["trials"]:
        say()
        say(f"Runs stored: {history['trials']:,}. `tilewright history --trials` lists them.")
