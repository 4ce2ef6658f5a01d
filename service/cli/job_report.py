"""Jobs and workers for a person to read."""

import json
from collections.abc import Sequence
from datetime import datetime

import click

from tilewright.service.cli.text import say, say_entry, say_table
from tilewright.service.jobs.documents import Job, Worker


def progress_text(job: Job) -> str:
    parts = ((job["failed"], "failed"), (job["skipped"], "already tuned"))
    remarks = "".join(f", {count:,} {what}" for count, what in parts if count)
    return f"{job['done']:,} of {job['total']:,} done{remarks}"


def show_job(job: Job, as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps(job))
        return
    say(f"Job {job['id']}" + (f": {job['name']}" if job["name"] else ""), bold=True)
    say_entry("state", f"{job['state']}; {progress_text(job)}")
    if job["blocked"]:
        say_entry("waiting", job["blocked"])
    settings = {**job["settings"], "priority": job["priority"]}
    say_entry("settings", " ".join(f"{name}={value}" for name, value in settings.items() if value))
    moments = {"submitted": job["created_at"], "started": job["started_at"], "ended": job["finished_at"]}
    for name, moment in moments.items():
        if moment:
            say_entry(name, _local(moment))
    if job["failed"]:
        say_entry("failures", f"`tilewright jobs results {job['id']} --failed` lists them")


def show_jobs(jobs: Sequence[Job]) -> None:
    if not jobs:
        say("No jobs. `tilewright jobs submit SHAPE...|FILE` queues one.")
        return
    rows = [["id", "state", "done", "failed", "priority", "recipe", "submitted"]]
    for job in jobs:
        counts = (f"{job['done']:,}/{job['total']:,}", f"{job['failed']:,}", str(job["priority"]))
        rows.append([job["id"], job["state"], *counts, job["settings"]["recipe"], _local(job["created_at"])])
    notes = ("; ".join(filter(None, (job["name"], job["blocked"]))) for job in jobs)
    say_table(rows, "<<>>><<", notes)


def show_workers(workers: Sequence[Worker]) -> None:
    if not workers:
        say("No live workers. `tilewright serve` or `tilewright worker` starts one.")
        return
    rows = [["id", "host", "pid", "chip", "device", "recipes", "job"]]
    for each in workers:
        place = (each["host"], str(each["pid"]), each["chip"] or "any")
        device = "" if each["device"] is None else str(each["device"])
        rows.append([each["id"], *place, device, ", ".join(each["recipes"]), each["job"] or "idle"])
    notes = ("; ".join(f"{queue}: {fault}" for queue, fault in each["faults"].items()) for each in workers)
    say_table(rows, "<<><><<", notes)


def _local(moment: str) -> str:
    return f"{datetime.fromisoformat(moment).astimezone():%Y-%m-%d %H:%M:%S}"
