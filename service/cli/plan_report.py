"""Plans and comparisons, printed for a terminal."""

from collections.abc import Sequence

from tilewright.service.cli.text import say, say_entry, show_table
from tilewright.service.views import plans
from tilewright.service.views.tables import Document, Table

_MOST_REASONS = 10


def show_answer(plan: Document) -> None:
    say(plans.title(plan), bold=True)
    if plan["kind"] == "refusal":
        say(f"Refused: {plan['reason']}.")
        return
    if plan["kind"] != "workload-comparison":
        for label, text in plans.facts(plan).items():
            say_entry(label, text)
    if "evidence_shares" in plan:
        say_entry("evidence", plans.confidence(plan))
    if plan["kind"] == "model":
        _show_table(plans.figures(plan))
    if plan.get("plans"):
        _show_table(plans.comparison(plan))
    _show_list(*plans.problems(plan, _MOST_REASONS))
    for title, part in plans.parts(plan).items():
        _show_table(plans.lines(part), title)
        _show_table(plans.operators(part))
        say(f"Bottleneck: {part['bottleneck']}")
    for title, items in {"Notes": plans.notes(plan), **plans.terms(plan)}.items():
        _show_list(title, items)


def _show_table(table: Table, title: str = "") -> None:
    say()
    if title:
        say(title, bold=True)
    show_table(table)


def _show_list(title: str, items: Sequence[str]) -> None:
    if items:
        say()
        say(title, bold=True)
    for each in items:
        say(each, "  - ", "    ")
