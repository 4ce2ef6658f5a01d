"""Traffic, and times at the chip's peak rates: the sums that an engineer would do by hand."""

from typing import Any

from tilewright.analytical.dtypes import DTYPES
from tilewright.analytical.jit import entry
from tilewright.analytical.matmul.problem import Matmul
from tilewright.analytical.matmul.records import Tiling, Workload
from tilewright.analytical.matmul.schedule import schedule
from tilewright.analytical.model import BufferUse, Explanation, Timing


@entry
def moved_bytes(w: Workload, t: Tiling) -> tuple[float, float, float]:
    """Return the bytes that a tiling reads, reads from HBM, and writes to HBM."""
    plan = schedule(w, t)
    return plan.read_bytes, plan.hbm_read_bytes, plan.hbm_write_bytes


def traffic_bytes(w: Any, read: float, hbm_read: float, hbm_written: float) -> dict[str, int]:
    """Return the bytes moved. `hbm` counts each input byte once; `hbm_reread` is what L2 is to lose."""
    first = min(hbm_read, float(w["input_bytes"]))
    counts = {
        "read": read,
        "hbm": first,
        "l2": read - first,
        "hbm_reread": hbm_read - first,
        "written": float(w["rows"]) * w["N"] * w["out_bytes"],
        "hbm_written": hbm_written,
    }
    return {name: round(count) for name, count in counts.items()}


def operations(problem: Matmul) -> int:
    return 2 * problem.rows * problem.N * problem.K


def _cube_us(problem: Matmul) -> float:
    chip = problem.chip
    return operations(problem) / (2 * chip.macs_per_cycle[problem.dtype] * chip.cube_cores * chip.mhz)


def times_us(problem: Matmul, traffic: dict[str, int]) -> dict[str, float]:
    hbm = traffic["hbm"] / (problem.chip.hbm_tb_per_s * 1e6)
    l2 = traffic["l2"] / (problem.chip.l2_tb_per_s * 1e6)
    return {"cube": _cube_us(problem), "hbm": hbm, "l2": l2, "mte2": hbm + l2}


def bound_us(problem: Matmul, w: Any) -> float:
    """Return the longer of the Cube's time at its peak and HBM's for the bytes that L2 cannot spare it."""
    inputs, l2_bytes = float(w["input_bytes"]), problem.chip.l2_mib * 2**20
    outputs = problem.rows * problem.N * DTYPES[problem.out_dtype].bits / 8
    from_hbm = max(0.0, inputs - 2 * l2_bytes) if problem.l2 == "warm" else inputs
    return max(
        _cube_us(problem), (from_hbm + max(0.0, outputs - 2 * l2_bytes)) / (problem.chip.hbm_tb_per_s * 1e6)
    )


def bottleneck(problem: Matmul, cores: int, timing: Timing, traffic: dict[str, int]) -> tuple[str, str]:
    """Return what limits the time, in a word and in a sentence."""
    chip, task_us = problem.chip, timing.task_us
    hbm_bytes = traffic["hbm"] + traffic["hbm_reread"] + traffic["hbm_written"]
    hbm_share = hbm_bytes / (chip.hbm_tb_per_s * 1e6) / task_us
    pipes = {
        "mac": "The Cube",
        "mte2": "Copying from GM to L1 (MTE2)",
        "mte1": "Loading from L1 to L0 (MTE1)",
        "fixpipe": "Storing the output (Fixpipe)",
    }
    pipe = max(pipes, key=timing.pipes_us.__getitem__)
    share = timing.pipes_us[pipe] / task_us
    idle = f", on {cores} of {chip.cube_cores} cores" if cores < chip.cube_cores else ""
    if hbm_share > 0.6 and (pipe == "mte2" or hbm_share > share):
        return "HBM", f"HBM is the limit: its traffic takes {hbm_share:.0%} of the time at the peak rate."
    if share < 0.5:
        return (
            "launch",
            f"Launch, fill and waiting are the limit: no pipe is busy over {share:.0%} of the time{idle}.",
        )
    return (
        "Cube" if pipe == "mac" else pipe.upper(),
        f"{pipes[pipe]} is the limit: it is busy {share:.0%} of the time{idle}.",
    )


def explanation(
    problem: Matmul,
    w: Any,
    cores: int,
    simulated: Timing,
    estimated_cycles: float,
    moved: tuple[float, float, float],
    buffers: list[BufferUse],
) -> Explanation:
    """Return the explanation of a tiling of any kernel. `moved` is as `moved_bytes` gives it."""
    traffic = traffic_bytes(w, *moved)
    limit, sentence = bottleneck(problem, cores, simulated, traffic)
    return Explanation(
        estimated_us=estimated_cycles / problem.chip.mhz,
        simulated=simulated,
        roofline_us=times_us(problem, traffic),
        traffic_bytes=traffic,
        buffers=buffers,
        operations=operations(problem),
        limit=limit,
        bottleneck=sentence,
    )
