"""Jobs and workers as sentences and tables."""

from collections.abc import Sequence

from tilewright.service.jobs.documents import Job, Worker
from tilewright.service.views.tables import Row, Table
from tilewright.service.views.units import short_time


def progress_text(job: Job) -> str:
    parts = ((job["failed"], "failed"), (job["skipped"], "already tuned"))
    remarks = "".join(f", {count:,} {what}" for count, what in parts if count)
    return f"{job['done']:,} of {job['total']:,} done{remarks}"


def settings_text(job: Job) -> str:
    settings = {**job["settings"], "priority": job["priority"]}
    return " ".join(f"{name}={value}" for name, value in settings.items() if value)


def workers_table(workers: Sequence[Worker]) -> Table:
    rows = []
    for each in workers:
        device = "" if each["device"] is None else str(each["device"])
        place = (each["host"], str(each["pid"]), each["chip"] or "any", device)
        work = (", ".join(each["recipes"]), each["job"] or "idle", short_time(each["started_at"]))
        faults = "; ".join(f"{queue}: {fault}" for queue, fault in each["faults"].items())
        rows.append(Row([each["id"], *place, *work], note=faults, source=each))
    return Table(["id", "host", "pid", "chip", "device", "runners", "job", "since (UTC)"], "<<><><<<", rows)
