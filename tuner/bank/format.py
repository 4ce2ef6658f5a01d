"""The keys, lines and file names of MatMulV3's knowledge bank.

The key follows `matmul_v3_tuning.h` and `GetTilingInputArgs` in the vendor's ops-nn, and the hash follows
its `bank_mgr/op_hash.cpp`.
"""

import json
import re
import struct
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import product
from typing import Any

from tilewright.analytical.errors import InputError
from tilewright.analytical.fields import quote
from tilewright.analytical.matmul.problem import Matmul
from tilewright.analytical.model import Tiling
from tilewright.analytical.operator import Task

KERNEL, OPERATOR = "stock", "MatMulV3"
PATH_VARIABLE = "TUNE_BANK_PATH"
FILE_NAME = re.compile(rf"(\w[\w-]*)/unified_bank/\1_\d+_AiCore_{OPERATOR}_runtime_kb\.json", re.ASCII)
"""The path of a chip's file, below the bank's folder."""

_FIXED = {
    **{f"batch_{side}{axis}": 1 for side in "ab" for axis in range(1, 5)},
    "l1_fused_num": 0.0,
    "aub_double_num": 1.0,
    "bub_double_num": 1.0,
    "fused_double_operand_num": 0.0,
}
_RESERVED = {f"reserved_params{number}": 0 for number in range(1, 7)}
_KEY_FIELDS = (
    *"mkn",
    *_FIXED,
    *(f"{tensor}_{part}" for part in ("dtype", "format") for tensor in ("a", "b", "out")),
    *("trans_a_flag", "trans_b_flag", "bias_flag", "reserved_bool"),
    *(f"{axis}_align_flag" for axis in "mkn"),
    *_RESERVED,
)
_KEY = struct.Struct("<11q4f6i7?6Q")
_DTYPES = {"fp32": 0, "fp16": 1, "bf16": 1}
ND, FRACTAL_NZ = 2, 29
_WORD = 0xFFFFFFFF


def require_stock(task: Task) -> Matmul:
    """Return the task's problem. Raises `InputError` unless its tilings are entries of the bank."""
    if not isinstance(problem := task.problem, Matmul) or problem.kernel != KERNEL:
        kernel = problem.kernel_name or task.operator.name
        raise InputError(f"only matmul with --kernel {KERNEL} goes into a knowledge bank, not {kernel}")
    return problem


def file_name(task: Task) -> str:
    """Return the path, below the bank's folder, of the file that the task's chip reads."""
    chip = task.problem.chip
    name = f"{chip.soc}/unified_bank/{chip.soc}_{chip.cube_cores}_AiCore_{OPERATOR}_runtime_kb.json"
    if not FILE_NAME.fullmatch(name):
        raise InputError(f"{chip.name} has the SoC name {quote(chip.soc)}, which cannot name a bank's folder")
    return name


def _units(problem: Matmul) -> dict[str, int]:
    return {"M": 16, "K": 8 if problem.dtype == "fp32" else 16, "N": 16}


def info_dict(task: Task) -> dict[str, Any]:
    """Return the key under which MatMulV3 looks the problem up. NZ weights are a linear layer's: [N, K]."""
    problem = require_stock(task)
    info: dict[str, Any] = {
        "a_dtype": _DTYPES[problem.dtype],
        "b_dtype": _DTYPES[problem.dtype],
        "out_dtype": _DTYPES[problem.out_dtype],
        "a_format": ND,
        "b_format": FRACTAL_NZ if problem.b_layout == "nz" else ND,
        "out_format": ND,
        "trans_a_flag": problem.a_layout == "km",
        "trans_b_flag": problem.b_layout != "kn",
        "bias_flag": problem.bias,
        "reserved_bool": False,
    }
    for axis, unit in _units(problem).items():
        size = problem.value(axis)
        info |= {axis.lower(): size + -size % unit, f"{axis.lower()}_align_flag": size % unit == 0}
    return dict(sorted((info | _FIXED | _RESERVED).items()))


def key_bytes(info: Mapping[str, Any]) -> bytes:
    """Return a key as the loader compares it. A bad one raises `KeyError` or `struct.error`."""
    return _KEY.pack(*(info[name] for name in _KEY_FIELDS))


def key_hash(key: bytes) -> int:
    """Return a key's `id`. The loader keeps one entry for each, even if their keys differ."""
    words = struct.unpack_from(f"<{len(key) // 4}I", key)
    # The loader takes the odd bytes from the start of the key, not from its end.
    last = (words[-1] << 24 & _WORD) | int.from_bytes(key[:3], "little")
    state = 271828
    for word in (*words, last):
        state ^= (word + 0x9E3779B9 + (state << 6) + (state >> 2)) & _WORD
    state ^= len(key)
    return state ^ state >> 16


def record(task: Task, tiling: Tiling) -> dict[str, Any]:
    """Return the entry that gives this tiling to the task's problem, and to all that share its key."""
    info = info_dict(task)
    knowledge = {name: int(tiling[name]) for name in task.parameters.names}
    return {
        "id": key_hash(key_bytes(info)),
        "info_dict": info,
        "knowledge": knowledge,
        "op": OPERATOR,
        "version": 0,
    }


def line(entry: Mapping[str, Any]) -> str:
    return json.dumps(entry, separators=(",", ":"))


def extremes(task: Task) -> Iterator[Task]:
    """Yield the problems with the smallest and largest sizes that share the task's key, in each of its types.

    Every rule on a size is a limit or an equality, so a tiling that is legal for these is legal for all.
    """
    problem = require_stock(task)
    ends = []
    for axis, unit in _units(problem).items():
        size = problem.value(axis)
        below = size - size % unit
        ends.append([(axis, each) for each in ((below + 1, below + unit - 1) if size % unit else (size,))])
    for dtype in ("fp32",) if problem.dtype == "fp32" else ("fp16", "bf16"):
        typed = replace(problem, dtype=dtype, out_dtype="fp32" if problem.out_dtype == "fp32" else dtype)
        yield from (Task(task.operator, replace(typed, **dict(sizes))) for sizes in product(*ends))
