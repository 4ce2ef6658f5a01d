"""The program that runs one matmul through torch_npu, as a JSON argument describes it.

It runs under the Python that has torch_npu, which may be older than ours and lack Tilewright, so it
imports nothing of ours. With no argument it prints the versions of torch and torch_npu.
"""

from __future__ import annotations

import json
import os
import sys
from pathlib import Path
from typing import Any

import torch
import torch_npu

_DTYPES = {"fp16": torch.float16, "bf16": torch.bfloat16, "fp32": torch.float32}
_FRACTAL_NZ = 29


def _load(path: str, dtype: Any, *shape: int) -> Any:
    return torch.frombuffer(bytearray(Path(path).read_bytes()), dtype=dtype).reshape(shape)


def _operands(job: dict[str, Any]) -> tuple[Any, Any, Any]:
    """Return A, B and the bias. A transposed operand is a view, which aclnn turns into a flag of the key."""
    m, n, k, dtype, files = job["M"], job["N"], job["K"], _DTYPES[job["dtype"]], job["inputs"]
    if job["a_layout"] == "km":
        a = _load(files["a"], dtype, k, m).npu().t()
    else:
        a = _load(files["a"], dtype, m, k).npu()
    if job["b_layout"] == "kn":
        b = _load(files["b"], dtype, k, n).npu()
    else:
        b = _load(files["b"], dtype, n, k).npu()
        b = (torch_npu.npu_format_cast(b, _FRACTAL_NZ) if job["b_layout"] == "nz" else b).t()
    return a, b, _load(files["bias"], torch.float32, n).to(dtype).npu() if job["bias"] else None


def run(job: dict[str, Any]) -> None:
    """Save the output of the first launch, profile some launches, and save the output of one more."""
    if job["b_layout"] == "nz":
        torch.npu.config.allow_internal_format = True
    torch.npu.set_device(job["device"])
    a, b, bias = _operands(job)
    c = torch.empty((job["M"], job["N"]), dtype=_DTYPES[job["out_dtype"]], device="npu")
    wider = {} if job["out_dtype"] == job["dtype"] else {"out_dtype": _DTYPES[job["out_dtype"]]}
    other_data = torch.empty((job["flush_bytes"] // 4,), dtype=torch.float32, device="npu").fill_(0)

    def launch() -> None:
        if bias is not None:
            torch.addmm(bias, a, b, out=c, **wider)
        elif wider:
            torch.mm(a, b, out=c, **wider)
        else:
            torch.matmul(a, b, out=c)

    def save(path: str) -> None:
        # The device's memory may still hold the right answer, from an earlier launch or process.
        c.fill_(float("nan"))
        launch()
        torch.npu.synchronize()
        if path:
            c.cpu().view(torch.uint8).numpy().tofile(path)

    save(job["outputs"][0])
    profiler = torch_npu.profiler
    with profiler.profile(
        activities=[profiler.ProfilerActivity.NPU],
        on_trace_ready=profiler.tensorboard_trace_handler(job["profile"]),
        experimental_config=profiler._ExperimentalConfig(
            profiler_level=profiler.ProfilerLevel.Level1, aic_metrics=profiler.AiCMetrics.PipeUtilization
        ),
    ):
        for _ in range(job["launches"]):
            if job["flush_bytes"]:
                other_data.sum()
            launch()
        torch.npu.synchronize()
    save(job["outputs"][1])


if __name__ == "__main__":
    if len(sys.argv) == 1:
        sys.stdout.write(f"torch {torch.__version__}, torch_npu {torch_npu.__version__}\n")
    else:
        given = json.loads(sys.argv[1])
        # CANN logs megabytes to standard output, of which the runner needs the start.
        os.dup2(os.open(given["log"], os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), 1)
        run(given)
