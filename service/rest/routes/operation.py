"""`/healthz` and `/metrics`."""

from collections.abc import Iterator
from typing import Literal

from fastapi import APIRouter
from fastapi.responses import PlainTextResponse
from prometheus_client import REGISTRY, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from typing_extensions import TypedDict

from tilewright.service.jobs.status import count_jobs, list_workers
from tilewright.service.list_results import result_groups
from tilewright.service.workspace import Workspace
from tilewright.storage.errors import StoreError
from tilewright.storage.listing import FACETS


class Health(TypedDict):
    status: Literal["ok"]


class _Exposition(PlainTextResponse):
    media_type = "text/plain; version=0.0.4"


class _StoreCollector(Collector):
    """A collector of figures of the whole store, which every server that shares it reports alike."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def collect(self) -> Iterator[GaugeMetricFamily]:
        try:
            gauges = list(self._gauges())
        except StoreError:
            gauges = []
        yield GaugeMetricFamily("tilewright_store_up", "Whether the store answers.", bool(gauges))
        yield from gauges

    def _gauges(self) -> Iterator[GaugeMetricFamily]:
        workspace = self._workspace
        tuned = GaugeMetricFamily("tilewright_tuned_problems", "Problems with a result.", labels=FACETS)
        for each in result_groups(workspace):
            tuned.add_metric([each["op"], each["chip"], each["dtype"], each["kernel"]], each["problems"])
        jobs = GaugeMetricFamily("tilewright_jobs", "Jobs, by state.", labels=["state"])
        for state, count in count_jobs(workspace).items():
            jobs.add_metric([state], count)
        workers, missed = list_workers(workspace), workspace.store.misses.total()
        faulty = sum(bool(each["faults"]) for each in workers)
        yield from (tuned, jobs)
        yield GaugeMetricFamily("tilewright_missed_problems", "Problems on the list of misses.", missed)
        yield GaugeMetricFamily("tilewright_workers", "Live workers.", len(workers))
        yield GaugeMetricFamily("tilewright_faulty_workers", "Live workers whose host has a fault.", faulty)


def router(workspace: Workspace) -> APIRouter:
    routes = APIRouter(tags=["operation"])

    @routes.get("/healthz", operation_id="health")
    def health() -> Health:
        """Whether this server can read the store. It needs no token."""
        workspace.store.check()
        return {"status": "ok"}

    @routes.get("/metrics", operation_id="metrics", response_class=_Exposition)
    def metrics() -> str:
        """For Prometheus."""
        return (generate_latest(REGISTRY) + generate_latest(_StoreCollector(workspace))).decode()

    return routes
