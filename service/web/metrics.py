"""What this process counts for Prometheus."""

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
