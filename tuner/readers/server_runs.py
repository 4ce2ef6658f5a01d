"""Measured runs of inference servers: a table of them, or the JSON that a load generator saved."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tilewright.analytical.errors import InputError
from tilewright.analytical.fields import real_number
from tilewright.tuner.readers.cells import Table, decoded, text_lines, text_table
from tilewright.tuner.readers.columns import words
from tilewright.tuner.readers.loads import NOTHING, decimal_mark, with_point
from tilewright.tuner.readers.table import TOTAL, Row
from tilewright.tuner.readers.workbook import is_workbook, workbook_table

FIGURES = ("ttft_ms", "tpot_ms", "tokens_per_s")
MAX_JSON_CHARS = 256 << 20

_MARK = "total_output_tokens"
"""Both `vllm bench serve` and SGLang's `bench_serving` write this key."""
_METADATA = ("group", "config", "chip", "engine", "dtype", "expert_dtype", "kv_dtype", "tp", "ep", "phase")
"""What `vllm bench serve --metadata` can add under our own names."""
_LOAD = ("batch", "prompt", "output", "draft_tokens", "accepted", "prefill_batch", "chunk_tokens")
_COLUMNS = {name.replace("_", ""): name for name in (*FIGURES, *_METADATA, *_LOAD)} | {
    "tokenss": "tokens_per_s"
}


def read_server_runs(path: Path) -> list[Row] | None:
    """Return the runs in a file, under the names of a plan's options; None if it holds something else.

    Raises `InputError`.
    """
    name = str(path)
    try:
        if not path.is_file():
            return None
        with path.open("rb") as stream:
            if is_workbook(stream):
                return _table_runs(workbook_table(stream, name, _header_score), name)
            with decoded(stream) as text:
                start = text.read(4096)
                if start.lstrip()[:1] in ("{", "[") and '"' in start[:100]:
                    return _benchmark_runs(start + text.read(MAX_JSON_CHARS), name)
                return _table_runs(text_table(text_lines(text, name, start), name, _header_score), name)
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror}") from None


def _column(title: str) -> str:
    """Return our name for a column, whatever its case and spacing, or nothing if it is not ours."""
    return _COLUMNS.get("".join(words(title)), "")


def _header_score(cells: list[str]) -> int:
    names = set(map(_column, cells))
    return len(names - {""}) if not names.isdisjoint(FIGURES) else 0


def _table_runs(table: Table, name: str) -> list[Row] | None:
    if table.header is None:
        return None
    names = list(map(_column, table.header.cells))
    if twice := [each for each in _COLUMNS.values() if names.count(each) > 1]:
        raise InputError(f"{name}, line {table.header.number}: two columns are {twice[0]}; remove one")
    rows = []
    for line in table.lines:
        if any(line.cells[len(names) :]):
            raise InputError(
                f"{name}, line {line.number}: {len(line.cells)} cells under a header of {len(names)}"
            )
        if TOTAL.fullmatch(next(filter(None, line.cells), "")):
            continue
        cells = zip(names, line.cells, strict=False)
        values = {key: cell for key, cell in cells if key and cell.lower() not in NOTHING}
        rows.append(Row(line.number, values))
    if not rows:
        raise InputError(f"{name} has a header, but no runs")
    fractions = [(row.values, key) for row in rows for key in (*FIGURES, "accepted") if key in row.values]
    mark = decimal_mark(values[key] for values, key in fractions)
    for values, key in fractions:
        values[key] = with_point(values[key], mark)
    return rows


def _benchmark_runs(text: str, name: str) -> list[Row] | None:
    if f'"{_MARK}"' not in text:
        return None
    rows = []
    for number, result in enumerate(_results(text, name), 1):
        try:
            if not isinstance(result, dict):
                raise InputError("it is not a benchmark's result")
            values = _benchmark_values(result)
        except InputError as error:
            raise InputError(f"{name}, run {number}: {error}") from None
        rows.append(Row(number, {key: str(value) for key, value in values.items() if value is not None}))
    return rows


def _results(text: str, name: str) -> Iterator[Any]:
    """Yield the results in one document, in a list, or one a line, as both tools append them."""
    decoder, rest = json.JSONDecoder(), text.strip()
    while rest:
        try:
            document, end = decoder.raw_decode(rest)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{name} is not valid JSON: {error}") from None
        yield from document if isinstance(document, list) else [document]
        rest = rest[end:].lstrip()


def _number(result: dict[str, Any], key: str, needed: bool = False) -> float:
    """Return a figure, or 0 if it is absent, null or `inf`, which is how an unlimited rate is written."""
    raw = result.get(key)
    number = 0.0 if raw in (None, "inf", math.inf) else real_number(key, raw)
    if number < 0 or (needed and not number):
        raise InputError(f"{key} must be above 0")
    return number


def _benchmark_values(result: dict[str, Any]) -> dict[str, object]:
    completed = _number(result, "completed", needed=True)
    prompt, output = (_number(result, key, needed=True) / completed for key in ("total_input_tokens", _MARK))
    ttft_ms, tpot_ms, tokens_per_s = (
        _number(result, key) for key in ("mean_ttft_ms", "mean_tpot_ms", "output_throughput")
    )
    # By Little's law, the mean number of requests in flight.
    in_flight = tokens_per_s / output * (ttft_ms + tpot_ms * (output - 1)) / 1e3
    allowed = min(_number(result, "max_concurrency") or completed, completed)
    # Requests that arrive at a set rate may leave the server idle, and the throughput is then only that rate.
    saturated = not _number(result, "request_rate") or in_flight > 0.9 * allowed
    server = _server_values(result.get("server_info"))
    copies = server.pop("copies", 1)
    batch = max(1, round((allowed if saturated else in_flight) / copies))
    drafts = _number(result, "spec_decode_num_drafts")
    found = {
        "engine": next(
            (each for each in ("sglang", "vllm", "mindie") if each in str(result.get("backend")).lower()),
            None,
        ),
        "model": result.get("model_id"),
        "prompt": max(1, round(prompt)),
        "output": max(1, round(output)),
        "batch": batch,
        "draft_tokens": round(_number(result, "spec_decode_draft_tokens") / drafts) if drafts else None,
        "accepted": _number(result, "spec_decode_acceptance_length")
        or _number(result, "accept_length")
        or None,
        # With more requests in flight, the time to the first token is mostly a wait in the queue.
        "ttft_ms": ttft_ms if ttft_ms and allowed == 1 else None,
        "tpot_ms": tpot_ms or None,
        "tokens_per_s": tokens_per_s / copies if saturated and tokens_per_s else None,
    }
    return found | server | {key: result[key] for key in _METADATA if key in result}


def _server_values(info: object) -> dict[str, Any]:
    """Return SGLang's own record of its arguments. Its `tp_size` counts the chips of all attention groups."""
    if not isinstance(info, dict) or not (chips := round(_number(info, "tp_size"))):
        return {}
    data_parallel = round(_number(info, "dp_size")) or 1
    groups = data_parallel if info.get("enable_dp_attention") else 1
    dealt = groups > 1 or info.get("moe_a2a_backend") not in (None, "none")
    verified = _number(info, "speculative_num_draft_tokens") if info.get("speculative_algorithm") else 0
    return {
        "engine": "sglang",
        "model": info.get("model_path"),
        "tp": chips // groups,
        "ep": chips if dealt else round(_number(info, "ep_size")) or 1,
        "draft_tokens": max(0, round(verified) - 1),
        "copies": data_parallel // groups,
    }
