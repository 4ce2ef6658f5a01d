"""Capacity planning against its targets: parameter counts, a real profile, and the time to answer."""

import gc
import io
import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import Any

from tilewright.service.planning.answering import answer
from tilewright.service.planning.pricing import estimated_price
from tilewright.service.workspace import Workspace

SAMPLES = Path(__file__).resolve().parents[2] / "shared/samples"
PUBLISHED = {
    "DeepSeek-V3": 671e9,
    "gpt-oss-120b": 116.8e9,
    "Meta-Llama-3.1-70B": 70.6e9,
    "Qwen3-32B": 32.8e9,
}
PROFILE = SAMPLES / "profiles/kernel_details_msinsight_level2_llm_cut.csv"
SIZED = {"tokens_per_s": 100_000, "max_tpot_ms": 50}
SIX_CHIPS = "950PR,950PR_9579,950DT,910B2,910B3,910_9392"
COMPARISONS = {
    "DeepSeek-V3": {"compare": True, "chip": SIX_CHIPS, "dtype": "bf16,int8"},
    "Meta-Llama-3.1-70B": {
        "compare": True,
        "chip": SIX_CHIPS,
        "dtype": "bf16,int8",
        "kv_dtype": "bf16,int8",
        "batch": "8,32,128",
    },
}


def model(name: str) -> Path:
    return SAMPLES / f"models/{name}.json"


def ask(workspace: Workspace, file: Path, **values: object) -> Any:
    return answer(workspace, io.BytesIO(file.read_bytes()), file.name, values)


def timed(workspace: Workspace, file: Path, **values: object) -> tuple[Any, str]:
    """The first answer has to estimate every shape; a repeat finds the estimates in memory."""
    estimated_price.cache_clear()
    times = []
    for _ in range(2):
        wall, cpu = time.perf_counter(), time.process_time()
        document = ask(workspace, file, **values)
        times.append(f"{time.perf_counter() - wall:.3f} s ({time.process_time() - cpu:.3f} of CPU)")
    return document, f"first {times[0]}, again {times[1]}, {estimated_price.cache_info().currsize} shapes"


def report(workspace: Workspace) -> None:
    print("Parameters (target: within 1% of the published count)")
    for name, published in PUBLISHED.items():
        found = ask(workspace, model(name))["parameters"]
        print(
            f"  {name:<20} {found / 1e9:7.2f} B against {published / 1e9:5.1f}: {found / published - 1:+.2%}"
        )

    print("Matmul time of the LLM profile, from its shapes (target: within 15%)")
    for tb_per_s in (1.25, 0.8):
        plan = ask(workspace, PROFILE, chip={"base": "910B4", "hbm_tb_per_s": tb_per_s})
        total = next(each for each in plan["operators"] if each["operator"] == "matmul")
        errors = [each["time_us"] / each["recorded_us"] - 1 for each in plan["lines"] if each["problem"]]
        print(
            f"  910B4 at {tb_per_s} TB/s: {total['time_us'] / total['recorded_us'] - 1:+.1%}; "
            f"its {len(errors)} shapes from {min(errors):+.1%} to {max(errors):+.1%}"
        )

    gc.freeze()  # as the server does once it is warm: a pass over numba's objects takes 0.15 s
    print("One plan in a warm process (target: 0.2 s)")
    for name in PUBLISHED:
        print(f"  {name:<20} no options: {timed(workspace, model(name))[1]}")
        print(f"  {'':<20} sized:      {timed(workspace, model(name), **SIZED)[1]}")
    print(f"  {'the LLM profile':<32} {timed(workspace, PROFILE, chip='910B4')[1]}")

    print("A comparison (target: 1 s for 576 layouts)")
    for name, values in COMPARISONS.items():
        for label, more in (("no limit", {}), ("sized", SIZED)):
            document, times = timed(workspace, model(name), **values, **more)
            counts = f"{len(document['plans'])} plans and {len(document['refused'])} refusals"
            print(f"  {name:<20} {label}, {counts}: {times}")


def main() -> None:
    if not SAMPLES.is_dir():
        raise SystemExit("this benchmark reads ../shared/samples, which is absent")
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Workspace(f"sqlite:///{folder}/store.db")) as workspace,
    ):
        report(workspace)


if __name__ == "__main__":
    main()
