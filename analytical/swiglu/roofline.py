"""Times at the chip's peak rates, and the limit that a tiling runs into."""

from tilewright.analytical.model import Timing
from tilewright.analytical.swiglu import vector_work
from tilewright.analytical.swiglu.fields import OUTPUT_TYPES
from tilewright.analytical.swiglu.problem import Swiglu

_PIPES = {
    "vec": "The vector unit",
    "mte2": "Loading from GM to the Unified Buffer (MTE2)",
    "mte3": "Storing the output (MTE3)",
}


def _elements(p: Swiglu) -> int:
    return sum(p.group_rows) * p.width


def operations(p: Swiglu) -> int:
    """Return the number of operations, counting one for each lane of each pass."""
    return _elements(p) * sum(vector_work.passes(p))


def _vector_us(p: Swiglu) -> float:
    issued = p.chip.traits.vector_instructions_per_cycle
    return operations(p) / (issued * vector_work.LANES * p.chip.vector_cores * p.chip.mhz)


def times_us(p: Swiglu, traffic: dict[str, int]) -> dict[str, float]:
    hbm = traffic["hbm"] / (p.chip.hbm_tb_per_s * 1e6)
    l2 = traffic["l2"] / (p.chip.l2_tb_per_s * 1e6)
    return {"vector": _vector_us(p), "hbm": hbm, "l2": l2, "mte2": hbm + l2}


def bound_us(p: Swiglu) -> float:
    """Return the longer of the vector units' time at their peak and HBM's for what L2 cannot spare it."""
    inputs, l2_bytes = 2 * p.x_bytes * _elements(p), p.chip.l2_mib * 2**20
    outputs = _elements(p) * OUTPUT_TYPES[p.dst_type].bits / 8
    from_hbm = max(0.0, inputs - l2_bytes) if p.l2 == "warm" else inputs
    return max(_vector_us(p), (from_hbm + max(0.0, outputs - l2_bytes)) / (p.chip.hbm_tb_per_s * 1e6))


def bottleneck(
    p: Swiglu, cores: int, timing: Timing, busiest_share: float, traffic: dict[str, int]
) -> tuple[str, str]:
    """Return what limits the time, in a word and in a sentence.

    `busiest_share` is the busiest core's work over the mean core's.
    """
    chip, task_us = p.chip, timing.task_us
    hbm_share = (traffic["hbm"] + traffic["hbm_written"]) / (chip.hbm_tb_per_s * 1e6) / task_us
    pipe = max(_PIPES, key=timing.pipes_us.__getitem__)
    share = min(1.0, busiest_share * timing.pipes_us[pipe] / task_us)
    notes = f", on {cores} of {chip.vector_cores} cores" if cores < chip.vector_cores else ""
    if busiest_share > 1.25:
        notes += f"; the busiest core has {busiest_share:.1f} times the mean work"
    if hbm_share > 0.6 and (pipe == "mte2" or hbm_share > share):
        return "HBM", f"HBM is the limit: its traffic takes {hbm_share:.0%} of the time at the peak rate."
    if share < 0.5:
        return (
            "launch",
            f"Launch, fill and waiting are the limit: no pipe is busy over {share:.0%} of the time{notes}.",
        )
    return pipe.upper(), f"{_PIPES[pipe]} is the limit: it is busy {share:.0%} of the time{notes}."
