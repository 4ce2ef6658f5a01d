"""The times of the work that has no tiling: attention, small kernels, uneven experts and collectives."""

import math
from collections.abc import Mapping
from functools import cache
from statistics import NormalDist
from typing import Any

from tilewright.analytical.capacity.constants import BALANCED_ENGINE
from tilewright.analytical.capacity.costs import BOUNDED, FITTED, Price
from tilewright.analytical.capacity.work import (
    AttentionWork,
    BusiestChip,
    Collective,
    ExpertLoad,
    Fitted,
    VectorWork,
    Widening,
)
from tilewright.analytical.chips import Chip
from tilewright.analytical.matmul.operator import MATMUL


class Rates:
    """One engine on one kind of server. `stated` holds the figures that the user gave in place of ours."""

    def __init__(
        self, chip: Chip, engine: str, constants: Mapping[str, float], stated: Mapping[str, float]
    ) -> None:
        own = {name.partition(".")[2]: each for name, each in constants.items() if name.startswith(engine)}
        self.constants = fitted = {**constants, **own}
        """The fitted constants, with this engine's also under their bare names."""
        self.chip, self.engine, self.balanced, self._stated = chip, engine, engine == BALANCED_ENGINE, stated
        servers = chip.traits.servers
        server = servers[max(filter(chip.soc.startswith, servers), key=len)]
        self.hbm_tb_per_s = sustained_tb_per_s(chip)
        self._vector_mhz = chip.vector_cores * chip.traits.vector_instructions_per_cycle * chip.mhz
        self.figures: dict[str, Any] = {
            "attention_tflops": peak_tflops(chip, "bf16") * fitted["attention_cube_efficiency"],
            "attention_tb_per_s": self.hbm_tb_per_s * fitted["attention_hbm_efficiency"],
            "vector_tb_per_s": self.hbm_tb_per_s * fitted["vector_hbm_efficiency"],
            "launch_us": fitted["vector_start_us"],
            **server,
            # Each pair of an A2 node has its own link, so a part of a node has only a part of the rate.
            "mesh": server["mesh"] and "link_gb_per_s" not in stated,
            **stated,
        }
        self._link_efficiency = fitted["mesh_efficiency" if server["mesh"] else "switch_efficiency"]

    def price(self, work: Fitted) -> tuple[str, Price]:
        """Return the operator that the work counts under, and the time of one call."""
        if isinstance(work, VectorWork):
            return "vector", self._vector(work)
        if isinstance(work, AttentionWork):
            return "attention", self._attention(work)
        if isinstance(work, Collective):
            return "communication", self._collective(work)
        if isinstance(work, Widening):
            time_us = work.weights * self.constants["widening_cycles"] / self._vector_mhz
            return "vector", Price(time_us, FITTED, limit="vector cores")
        time_us = self._busiest_us(work) if isinstance(work, BusiestChip) else self._uneven_us(work)
        return "imbalance", Price(time_us, FITTED, limit="routing")

    def _evidence(self, *figures: str) -> str:
        return FITTED if self._stated.keys().isdisjoint(figures) else BOUNDED

    def _vector(self, work: VectorWork) -> Price:
        start_us = work.kernels * self.figures["launch_us"]
        hbm_us = work.hbm_bytes / self.figures["vector_tb_per_s"] / 1e6
        limit = "HBM" if hbm_us > start_us else "launch"
        return Price(
            (start_us + hbm_us) * self.constants["exposed_share"],
            self._evidence("vector_tb_per_s"),
            limit=limit,
        )

    def _attention(self, work: AttentionWork) -> Price:
        """Return the time of one attention launch.

        The Cube and the vector cores take turns on each block of scores, while HBM feeds them both.
        """
        fitted = self.constants
        cube_us = 2 * work.macs / self.figures["attention_tflops"] / 1e6
        hbm_bytes = work.hbm_bytes + work.gathered_bytes / fitted["gather_efficiency"]
        hbm_bytes += fitted["attention_tail"] * work.longest_bytes
        hbm_us = hbm_bytes / self.figures["attention_tb_per_s"] / 1e6
        if work.kind == "linear":
            cube_us /= fitted["linear_cube_efficiency"]
            hbm_us /= fitted["linear_hbm_efficiency"]
        elif "attention_tflops" not in self._stated:
            cycles = work.scores * fitted["index_cycles"]
            if work.kind == "softmax":
                cycles = work.scores * fitted["softmax_cycles"] + work.queries * fitted["query_cycles"]
            cube_us += cycles / self._vector_mhz
        start_us, busy_us = fitted["attention_start_us"], math.hypot(cube_us, hbm_us)
        limit = "launch" if start_us > busy_us else "HBM" if hbm_us > cube_us else "Cube"
        return Price(
            start_us + busy_us, self._evidence("attention_tflops", "attention_tb_per_s"), limit=limit
        )

    def _collective(self, work: Collective) -> Price:
        figures, fitted, chips = self.figures, self.constants, work.chips
        near = min(chips, figures["node_chips"])
        share = (near - 1) / (figures["node_chips"] - 1) if figures["mesh"] and near > 1 else 1
        link, network = figures["link_gb_per_s"] * share * 1e3, figures["network_gb_per_s"] * 1e3
        if work.kind == "all-to-all":
            # Each chip deals its bytes evenly to all, over the links and the network at once.
            within_us = work.size_bytes * (near - 1) / chips / link
            between_us = work.size_bytes * (chips - near) / chips / network
            sending_us, starts = max(within_us, between_us), fitted["all_to_all_starts"]
        else:
            # Within each node, then between the nodes on every chip's own port. An all-reduce does so twice.
            nodes, rounds = -(-chips // near), 2 if work.kind == "all-reduce" else 1
            within_us = rounds * work.size_bytes * (near - 1) / near / link
            between_us = rounds * work.size_bytes / near * (nodes - 1) / nodes / network
            sending_us, starts = (
                within_us + between_us,
                fitted["all_reduce_starts"] * math.log2(2 * chips) / 4,
            )
        if figures["mesh"] and chips > near:
            # No switch joins the meshes, so the collective runs in two stages.
            starts *= 2
        start_us = figures["collective_us"] * (1 if "collective_us" in self._stated else starts)
        sending_us /= self._link_efficiency
        limit = "launch" if start_us > sending_us else "network" if between_us > within_us else "link"
        return Price((start_us + sending_us) * fitted["exposed_share"], FITTED, limit=limit)

    def _row_us(self, load: ExpertLoad) -> float:
        return 2 * load.expert_macs / peak_tflops(self.chip, load.dtype) / 1e6

    def _uneven_us(self, load: ExpertLoad) -> float:
        """Return the time that uneven groups add to the grouped matmuls.

        An expert with more rows than the mean waits for the Cube, and one with fewer for its weights. That
        costs nothing while the weights take far longer, and at most a share of their time.
        """
        cube_us = load.rows * self._row_us(load)
        hbm_us = load.reached * load.expert_bytes / self.hbm_tb_per_s / 1e6
        return self.constants["uneven_groups_share"] * min(cube_us**2 / hbm_us, hbm_us) * (load.reached > 1)

    def _busiest_us(self, load: ExpertLoad) -> float:
        """Return how much longer the busiest chip takes than the mean one.

        Chance spreads the rows and the experts that they reach. Popular experts spread rows further.
        """
        lead = expected_largest(load.chips)
        hit = -math.expm1(-load.rows / load.experts)
        most = min(load.experts, load.experts * hit + lead * math.sqrt(load.experts * hit * (1 - hit)))
        reading_us = max(0.0, most - load.reached) * load.expert_bytes / self.hbm_tb_per_s / 1e6
        # Spare places hold copies of the most popular experts. If popularity is spread exponentially, that
        # cuts the largest load among n experts from log(1 + n) times the mean to log(1 + n / (1 + spare)).
        places = load.experts * load.chips
        distinct = places / load.copies
        relief = math.log1p(distinct / (1 + places - distinct)) / math.log1p(distinct)
        spread = math.sqrt(
            load.rows + (self.constants["expert_skew"] * relief * load.rows) ** 2 / load.experts
        )
        sending_us = load.sent_bytes / (self.figures["link_gb_per_s"] * self._link_efficiency) / 1e3
        row_us: float = self._row_us(load) + sending_us
        return reading_us + min(lead * spread, (load.chips - 1) * load.rows) * row_us


@cache
def expected_largest(count: int) -> float:
    """Return the largest of `count` standard normal values, by Blom's approximation."""
    return NormalDist().inv_cdf((count - 0.375) / (count + 0.25))


def peak_tflops(chip: Chip, dtype: str) -> float:
    return 2 * chip.macs_per_cycle[dtype] * chip.cube_cores * chip.mhz / 1e6


def sustained_tb_per_s(chip: Chip) -> float:
    """Return the most that the matmul model lets a kernel draw from HBM."""
    constants = MATMUL.calibration(chip).constants
    return min(chip.hbm_tb_per_s * constants["hbm_efficiency"], constants["hbm_ceiling_tb_per_s"])


def chip_notes(chip: Chip) -> list[str]:
    """Return a note if the chip is faster than the model lets kernels be.

    A what-if with faster memory must not seem to gain nothing for no reason.
    """
    ceiling = MATMUL.calibration(chip).constants["hbm_ceiling_tb_per_s"]
    if chip.name == chip.soc or sustained_tb_per_s(chip) < ceiling:
        return []
    return [f"On {chip.name}, kernels draw at most {ceiling:.3g} TB/s from HBM: its family's fitted ceiling."]
