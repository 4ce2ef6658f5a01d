"""The matmuls that PyTorch's TunableOp recorded. Its times are another vendor's, so they are left out."""

import re
from collections.abc import Iterable, Iterator

_RECORD = re.compile(
    r"""(?P<op>\w*Gemm\w*)TunableOp_(?P<types>\w+)_[NT]{2}\W+
    (?P<b>[nt])(?P<a>[nt])_(?P<N>\d+)_(?P<M>\d+)_(?P<K>\d+)(?:_B_(?P<batch>\d+))?""",
    re.VERBOSE,
)
_TYPE = re.compile(r"(?:c10::)?([a-z]+\d*(?:_e\dm\d[a-z]*(?:_x2)?)?)", re.IGNORECASE)


def is_tunableop(start: str) -> bool:
    """Return whether a file that starts like this holds TunableOp's results or its untuned operators."""
    return re.search(r'^"?\w*Gemm\w*TunableOp_', start, re.MULTILINE) is not None


def tunableop_rows(lines: Iterable[tuple[int, str]]) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield each record's line and problem. BLAS is column-major, so its first operand is our B."""
    for number, line in lines:
        if record := _RECORD.match(line.strip().lstrip('"')):
            types = _TYPE.findall(record["types"]) or [record["types"]]
            yield (
                number,
                {name: record[name] for name in "MNK"}
                | {
                    "dtype": types[0],
                    "a_layout": "km" if record["a"] == "t" else "mk",
                    "b_layout": "nk" if record["b"] == "t" else "kn",
                    "batch": record["batch"] or "1",
                    "bias": str("Bias" in record["op"] or re.search("_bias_(?!None)", line) is not None),
                    **({"out_dtype": types[2]} if len(types) == 3 else {}),
                },
            )
        elif line.strip('",; \t\n') and not line.lstrip('"').startswith(("Validator", "#")):
            yield number, {"shape": line.strip()}
