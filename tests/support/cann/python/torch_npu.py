"""A stand-in for torch_npu and for the CANN below it, with the traps of the knowledge bank's loader.

It reads these keys of the host's state, besides `soc` and `faults`:

- `cube_cores`, which names the bank's file; `v2_below_k`, under which K aclnn calls MatMulV2;
- `library_us`, and `entry_us`: pairs of an entry's fields and its time, of which the first that fits counts;
- `built_in`: whether CANN has its own entry for every key; `loader`: `broken` if it reads no user's bank;
- `silent`: whether nothing is logged; `library_fault`: the fault of a run with no entry;
- `before_2_9`: whether torch_npu is too old to take `out_dtype`.
"""

import csv
import json
import os
import sys
import time
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch

__version__ = "2.7.1"
_ROOT = Path(os.environ["ASCEND_HOME_PATH"]).parent
_STATE = json.loads((_ROOT / "state.json").read_text())
_KNOWLEDGE = (
    "usedCoreNum singleCoreM singleCoreN singleCoreK baseM baseN baseK depthA1 depthB1 stepM stepN "
    "iterateOrder stepKa stepKb dbL0A dbL0B dbL0C l2MTileCnt l2NTileCnt l2MTileBlock l2NTileBlock "
    "l2IterateOrder tilingEnable"
)
_ERRORS = {
    "crash": "ACL stream synchronize failed, error code:507015. EZ9999: there is an aicore error exception",
    "deadlock": "ACL stream synchronize failed, error code:507014",
    "no-memory": "NPU error, error code is 207001",
    "driver": "NPU error, error code is 507033",
}
_kernels = []


def _event(name, **details):
    with (_ROOT / "events.jsonl").open("a") as file:
        file.write(json.dumps({"event": name, "pid": os.getpid(), **details}) + "\n")


def _log(level, text):
    least = int(os.environ.get("ASCEND_GLOBAL_LOG_LEVEL", "3"))
    if "OP=" in os.environ.get("ASCEND_MODULE_LOG_LEVEL", ""):
        least = int(os.environ["ASCEND_MODULE_LOG_LEVEL"].partition("OP=")[2][0])
    printed = os.environ.get("ASCEND_SLOG_PRINT_TO_STDOUT") == "1" and not _STATE.get("silent")
    if printed and ("DEBUG", "INFO", "WARNING").index(level) >= least:
        os.write(1, f"[{level}] OP({os.getpid()},python):2027-01-02-09:00:00.000.000 {text}\n".encode())


@cache
def _users_entries():
    """The file is read once. None stands for a set-up that failed, which loses the built-in entries too."""
    env, soc = os.environ, _STATE["soc"]
    root = Path(env.get("TUNE_BANK_PATH") or Path.home() / "Ascend/cann/data/aoe/custom/op")
    if "TUNE_BANK_PATH" in env and not root.is_dir():
        return None
    path = root / soc / "unified_bank" / f"{soc}_{_STATE['cube_cores']}_AiCore_MatMulV3_runtime_kb.json"
    if not path.exists() or _STATE.get("loader") == "broken":
        return []
    if not path.stat().st_mode & 0o200:
        return None
    try:
        entries = [json.loads(line) for line in path.read_bytes().decode().splitlines()]
        return [each for each in entries if each["id"] >= 0 and each["version"] >= 0 and each["op"]]
    except (ValueError, KeyError):
        while True:  # A bad line ends the loader's only thread, and it waits for that for ever.
            time.sleep(1)


def _key(a, b, bias, widens):
    (m, k), n, code = a.data.shape, b.data.shape[1], int(a.data.dtype != np.float32)
    key = {
        "a_dtype": code,
        "b_dtype": code,
        "out_dtype": code * (not widens),
        "a_format": 2,
        "b_format": b.layout,
    }
    key |= {"out_format": 2, "trans_a_flag": a.transposed, "trans_b_flag": b.transposed}
    key |= {"bias_flag": bias is not None, "reserved_bool": False, "aub_double_num": 1, "bub_double_num": 1}
    key |= {"l1_fused_num": 0, "fused_double_operand_num": 0}
    for name, size, unit in (("m", m, 16), ("n", n, 16), ("k", k, 16 if code else 8)):
        key |= {name: (size + unit - 1) // unit * unit, f"{name}_align_flag": size % unit == 0}
    key |= {f"batch_{each}": 1 for each in ("a1", "a2", "a3", "a4", "b1", "b2", "b3", "b4")}
    return key | {f"reserved_params{each}": 0 for each in "123456"}


@cache
def _tile(key_text):
    """Return the operator and the user's entry that it takes. aclnn caches this, so it is logged once."""
    key, entry = json.loads(key_text), None
    if key["k"] < _STATE.get("v2_below_k", 0):
        return "MatMulV2", None
    _log("INFO", "start get tiling from repo.")
    entries = _users_entries()
    if found := next((each["knowledge"] for each in entries or () if each["info_dict"] == key), None):
        entry = {name: found.get(name, 0) for name in _KNOWLEDGE.split()}
    if entry and entry["tilingEnable"] > 1 and entry["tilingEnable"] % 10 not in (0, 2, 3, 4):
        _log("WARNING", "Get tiling from repo, but the tilingEnable is invalid.")
        return "MatMulV3", None
    if entry or (entries is not None and _STATE.get("built_in")):
        _log("INFO", "Get tiling from repo success.")
    _log("INFO", "The rest of a real log is longer than any tail that is kept. " * 6000)
    return "MatMulV3", entry


def _fault(entry):
    if entry is None:
        return _STATE.get("library_fault")
    if entry["tilingEnable"] == 0 and (
        entry["singleCoreM"] > entry["baseM"] or entry["singleCoreN"] > entry["baseN"]
    ):
        return "wrong"
    return next((fault for fault, when in _STATE["faults"] if when.items() <= entry.items()), None)


def _matmul(a, b, bias, out, widens):
    if widens and _STATE.get("before_2_9"):
        raise NotImplementedError("Could not run 'aten::mm.dtype_out' with arguments from the 'npu' backend")
    assert {each.device for each in (a, b, bias or a, out)} == {"npu"}
    operator, entry = _tile(json.dumps(_key(a, b, bias, widens)))
    fault, is_first = _fault(entry), not hasattr(out, "product")
    if is_first:
        _event("matmul", operator=operator, entry=entry, bank=os.environ.get("TUNE_BANK_PATH"))
        product = a.data.astype(np.float32) @ b.data.astype(np.float32)
        out.product = (product + (bias.data.astype(np.float32) if bias else 0)).astype(out.data.dtype)
        out.data[...] = np.where(np.isnan(out.data), out.data, out.product)  # Left by an earlier process.
    if fault in _ERRORS:
        raise RuntimeError(_ERRORS[fault])
    if fault == "hang":
        time.sleep(600)
    rows = slice(-1) if fault == "unwritten" or (fault == "race" and not is_first) else slice(None)
    out.data[rows] = out.product[rows]
    if fault == "wrong":
        out.data[-1, -1] += 1000
    times = (us for when, us in _STATE.get("entry_us", ()) if entry and when.items() <= entry.items())
    _kernels.append((operator, next(times, _STATE.get("library_us", 100.0))))


def _read(size):
    if not any(name == "ReduceSum" for name, _ in _kernels):
        _event("flush", size=size)
    _kernels.append(("ReduceSum", 300.0))


@contextmanager
def _profile(activities, on_trace_ready, experimental_config):
    _kernels.clear()
    yield
    folder = Path(on_trace_ready, f"host_{os.getpid()}_ascend_pt", "ASCEND_PROFILER_OUTPUT")
    folder.mkdir(parents=True)
    # Level 0 records no operator's type.
    typed = experimental_config.profiler_level > 0
    with (folder / "kernel_details.csv").open("w", newline="") as file:
        rows = [(f"aclnn_{name}", name if typed else "N/A", "1764246877.2\t", us) for name, us in _kernels]
        csv.writer(file).writerows([("Name", "Type", "Start Time(us)", "Duration(us)"), *rows])
    sys.stdout.write("[INFO] profiler.py: All profiling data parsed\n")


def npu_format_cast(tensor, layout):
    return torch.Tensor(tensor.data, "npu", layout if torch.npu.config.allow_internal_format else 2)


profiler = SimpleNamespace(
    profile=_profile,
    tensorboard_trace_handler=str,
    _ExperimentalConfig=SimpleNamespace,
    ProfilerActivity=SimpleNamespace(CPU=0, NPU=1),
    ProfilerLevel=SimpleNamespace(Level0=0, Level1=1),
    AiCMetrics=SimpleNamespace(PipeUtilization=1),
)
torch.backend = SimpleNamespace(matmul=_matmul, read=_read)
torch.npu = SimpleNamespace(
    set_device=lambda number: _event("device", number=number),
    synchronize=lambda: None,
    config=SimpleNamespace(allow_internal_format=False),
)
