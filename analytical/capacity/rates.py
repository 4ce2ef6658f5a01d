"""The rates behind the lines that are only bounded: attention, small vector kernels and communication."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from tilewright.analytical.chips import Chip
from tilewright.analytical.matmul.operator import MATMUL


class Bound(NamedTuple):
    operator: str
    time_us: float
    limit: str


@dataclass(frozen=True)
class Rates:
    attention_tflops: float
    attention_tb_per_s: float
    vector_tb_per_s: float
    launch_us: float
    link_gb_per_s: float
    """Within a node."""
    network_gb_per_s: float
    """Between nodes."""
    node_chips: int
    collective_us: float
    mesh: bool
    """Each pair of a node has its own link, so a part of a node has only a part of `link_gb_per_s`."""

    def attention(self, operations: float, hbm_bytes: float) -> Bound:
        cube_us, hbm_us = operations / self.attention_tflops / 1e6, hbm_bytes / self.attention_tb_per_s / 1e6
        return _longest("attention", self.launch_us, {"Cube": cube_us, "HBM": hbm_us})

    def vector(self, hbm_bytes: float) -> Bound:
        return _longest("vector", self.launch_us, {"HBM": hbm_bytes / self.vector_tb_per_s / 1e6})

    def _within_node_us(self, sent_bytes: float, chips: int) -> float:
        share = (chips - 1) / (self.node_chips - 1) if self.mesh and chips > 1 else 1
        return sent_bytes / (self.link_gb_per_s * share) / 1e3

    def all_gather(self, whole_bytes: float, chips: int, rounds: int = 1) -> Bound:
        """Within each node, then between the nodes on every chip's own port. An all-reduce is two rounds."""
        near, nodes = min(chips, self.node_chips), -(-chips // self.node_chips)
        within = self._within_node_us(whole_bytes * (near - 1) / near, near)
        between = whole_bytes / near * (nodes - 1) / nodes / self.network_gb_per_s / 1e3
        slower = "network" if between > within else "link"
        return _longest("communication", self.collective_us, {slower: rounds * (within + between)})

    def all_to_all(self, own_bytes: float, chips: int) -> Bound:
        """Each chip deals `own_bytes` evenly to all, over links and network at once."""
        near = min(chips, self.node_chips)
        within = self._within_node_us(own_bytes * (near - 1) / chips, near)
        between = own_bytes * (chips - near) / chips / self.network_gb_per_s / 1e3
        return _longest("communication", self.collective_us, {"link": within, "network": between})


def _longest(operator: str, start_us: float, times_us: dict[str, float]) -> Bound:
    limit = max(times_us, key=times_us.__getitem__)
    return Bound(operator, start_us + times_us[limit], limit if times_us[limit] > start_us else "launch")


def peak_tflops(chip: Chip, dtype: str) -> float:
    return 2 * chip.macs_per_cycle[dtype] * chip.cube_cores * chip.mhz / 1e6


def sustained_tb_per_s(chip: Chip) -> float:
    """The most that the matmul model lets a kernel draw from HBM."""
    constants = MATMUL.calibration(chip).constants
    return min(chip.hbm_tb_per_s * constants["hbm_efficiency"], constants["hbm_ceiling_tb_per_s"])


def chip_notes(chip: Chip) -> list[str]:
    """A what-if with faster memory must not seem to gain nothing for no reason."""
    ceiling = MATMUL.calibration(chip).constants["hbm_ceiling_tb_per_s"]
    if chip.name == chip.soc or sustained_tb_per_s(chip) < ceiling:
        return []
    return [f"On {chip.name}, matmuls draw at most {ceiling:.3g} TB/s from HBM: its family's fitted ceiling."]


def chip_rates(chip: Chip, overrides: Mapping[str, Any]) -> Rates:
    """The chip's peaks, and the links of the server that it is sold in."""
    servers = chip.traits.servers
    server = servers[max(filter(chip.soc.startswith, servers), key=len)]
    figures: dict[str, Any] = {
        "attention_tflops": peak_tflops(chip, "bf16"),
        "attention_tb_per_s": chip.hbm_tb_per_s,
        "vector_tb_per_s": chip.hbm_tb_per_s,
        "launch_us": MATMUL.calibration(chip).constants["launch_us"],
        "mesh": server["mesh"] and "link_gb_per_s" not in overrides,
    }
    return Rates(**{**server, **figures, **overrides})
