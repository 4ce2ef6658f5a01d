"""What this process counts for Prometheus."""

import collections

from prometheus_client import Counter, Histogram

LOOKUPS = Counter(
    "tilewright_lookups",
    "Problems answered, by source: stored, stale, neighbour or model.",
    ["op", "source"],
)
LOOKUP_SECONDS = Histogram(
    "tilewright_lookup_seconds",
    "The time to answer the GET of one problem.",
    buckets=(0.0001, 0.00025, 0.001, 0.0025, 0.01, 0.025, 0.1, 1, 10),
)
ERRORS = Counter("tilewright_http_errors", "Error responses, by status code.", ["code"])

Counts = collections.Counter[tuple[int, tuple[str, ...]]]
"""Values of the counters, by the counter's place in `_COUNTERS` and its labels."""
_COUNTERS = (LOOKUPS, ERRORS)


def counts() -> Counts:
    """Return what this process has counted, so that it can pass the increase on to the server."""
    return collections.Counter(
        {
            (place, tuple(sample.labels.values())): int(sample.value)
            for place, counter in enumerate(_COUNTERS)
            for family in counter.collect()
            for sample in family.samples
            if sample.name.endswith("_total")
        }
    )


def add(increase: Counts) -> None:
    for (place, labels), count in increase.items():
        _COUNTERS[place].labels(*labels).inc(count)
