"""A problem's past, for a person to read."""

from collections.abc import Sequence

from tilewright.service.cli.report import requires_text, setting_text, shape_text, tiling_text
from tilewright.service.cli.text import Document, microseconds, say, say_table


def show_history(history: Document) -> None:
    say(f"{shape_text(history)} {setting_text(history)}", rest="  ", bold=True)
    rows = [["id", "stored (UTC)", "state", "time us", "evidence", "checked", "toolchain", "label", "L2"]]
    for each in history["results"]:
        result = each["result"]
        state = each["state"] + ", stale" * result["stale"]
        rows.append([str(each["id"]), short_time(each["created_at"]), state, *_run_cells(result)])
    if history["results"]:
        notes = (
            "; ".join(
                filter(
                    None,
                    (
                        tiling_text(each["result"]["tiling"]) + requires_text(each["result"]),
                        each.get("reason"),
                    ),
                )
            )
            for each in history["results"]
        )
        say_table(rows, "><<><<<<<", notes)
    else:
        say("No result is stored.")
    for each in history["withdrawals"]:
        undone = f" (restored {short_time(each['restored_at'])})" if each["restored_at"] else ""
        say()
        say(f"Withdrawn {short_time(each['created_at'])}{undone}: {each['reason']}", rest="    ")
        say(tiling_text(each["tiling"]), "    ", "    ")
    if history["trials"]:
        say()
        say(f"Runs stored: {history['trials']:,}. `tilewright history --trials` lists them.")


def show_trials(trials: Sequence[Document]) -> None:
    if not trials:
        say("No run is stored.")
        return
    rows = [["run (UTC)", "outcome", "time us", "evidence", "checked", "toolchain", "label", "L2"]]
    rows += ([short_time(each["created_at"]), each["outcome"], *_run_cells(each)] for each in trials)
    notes = ("; ".join(filter(None, (tiling_text(each["tiling"]), each["reason"]))) for each in trials)
    say_table(rows, "<<><<<<<", notes)


def short_time(iso: str) -> str:
    return iso[:16].replace("T", " ")


def _run_cells(run: Document) -> list[str]:
    time_us = "" if run["time_us"] is None else microseconds(run["time_us"])
    checked = "yes" if run["checked"] else "no"
    return [time_us, run["evidence"], checked, run["toolchain"], run["label"], run["cache"]]
