"""How times, sizes, dates and counts are written."""


def microseconds(time_us: float | None) -> str:
    if time_us is None:
        return "unknown"
    return f"{time_us:,.2f}" if time_us < 100 else f"{time_us:,.1f}"


def byte_size(count: float) -> str:
    for unit, size in (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if count >= size:
            return f"{count / size:,.3f}".rstrip("0").rstrip(".") + f" {unit}"
    return f"{count:.0f} B"


def short_time(iso: str) -> str:
    """Return an ISO timestamp to the minute, such as `2026-03-01 14:05`."""
    return iso[:16].replace("T", " ")


def counts_text(counts: dict[str, int]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in counts.items() if count) or "nothing"
