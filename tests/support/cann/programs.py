"""The stand-ins: cmake, the demo that it builds, msprof with its simulator, npu-smi, and a user's benchmark.

The host's state has `soc`, `devices`, `health`, `busy`, `faults`, and optionally `time_us`, `run_s` and
`build_s`. A fault is a name in `DEVICE_ERRORS` or `PROFILER_ERRORS`, or one that the code below asks for.
"""

import json
import os
import re
import sys
import time
from pathlib import Path

DEVICE_ERRORS = {
    "crash": ("EZ9999: there is an aicore error exception, retCode=0x26, [aicore exception]", 507015),
    "deadlock": ("retCode=0x25, [aicore timeout]", 507014),
    "no-memory": ("", 207001),
    "driver": ("", 507899),
}
PROFILER_ERRORS = {
    "no-profile": "[WARN] No profiling data dumped",
    "no-flush": "[WARN] Failed to clear L2cache",
    "no-msopprof": "[ERROR] Cannot find msopprof",
    "cut-short": "[INFO] The timeout has reached",
}
MHZ = 1650


class Machine:
    def __init__(self, root):
        self.root = Path(root)
        self.state = json.loads((self.root / "state.json").read_text())

    def log(self, event, **details):
        with (self.root / "events.jsonl").open("a") as file:
            file.write(json.dumps({"event": event, "at": time.time(), "pid": os.getpid(), **details}) + "\n")

    def faults(self, kernel):
        return {name for name, when in self.state["faults"] if when.items() <= kernel.items()}

    def time_us(self, kernel):
        if "TILE_ROWS" in kernel:
            turns = -(-kernel["ROWS"] // (kernel["TILE_ROWS"] * kernel["cores"]))
            return 3 + turns * (1 + kernel["TILE_ROWS"]) / kernel["BUFFERS"]
        blocks = kernel["M"] * kernel["N"] * kernel["K"] / kernel["baseM"] / kernel["baseN"] / kernel["baseK"]
        time_us = self.state.get("time_us") or 5 + blocks / kernel["cores"] + 1 / kernel["stepKa"]
        return time_us / 2 if "fast" in self.faults(kernel) else time_us

    def occupy(self, kernel):
        """The part of a run that uses the device."""
        self.log("start", kernel=kernel)
        faults = self.faults(kernel)
        if "hang" in faults:
            for leave_group in (False, True):
                if os.fork() == 0:
                    if leave_group:
                        os.setsid()
                    break
            self.log("hang")
            time.sleep(600)
        if "segfault" in faults:
            os.kill(os.getpid(), 11)
        for fault, change in (("lose-device", {"devices": 0}), ("intruder", {"busy": True})):
            if fault in faults:
                (self.root / "state.json").write_text(json.dumps(self.state | change))
        time.sleep(self.state.get("run_s", 0))
        self.log("end", kernel=kernel)
        for fault in faults & DEVICE_ERRORS.keys():
            text, code = DEVICE_ERRORS[fault]
            print(text)
            # The sample ignores return codes unless it is patched to print them.
            if kernel.get("reports", True):
                print(f"aclrtSynchronizeStream failed with error {code}")
                sys.exit(1)
            sys.exit(0)
        if "lose-device" in faults:
            sys.exit(1)


def cmake(machine, arguments):
    if arguments == ["--version"]:
        return print("cmake version 3.28.0")
    cache = Path("build/CMakeCache.txt")
    if "--build" not in arguments:
        if not list(Path(os.environ["ASCEND_HOME_PATH"]).glob("*-linux/ccec_compiler/bin/bisheng")):
            return "CMake Error: ASC compiler not found"
        cache.parent.mkdir()
        cache.write_text(json.dumps(dict(each[2:].split("=") for each in arguments if each[:2] == "-D")))
        return 0
    (path,) = Path().glob("*.asc")
    text, settings = path.read_text(), json.loads(cache.read_text())
    other = {"dav-3510": 2201, "dav-2201": 3510}[settings["CMAKE_ASC_ARCHITECTURES"]]
    text = re.sub(rf"(?s)NPU_ARCH == {other}.*?\n#", "", text)
    kernel = {name: int(value) for name, value in re.findall(r"int32_t (\w+) = (\d+);", text)}
    kernel |= {
        "cores": kernel["numBlocks"],
        "device": kernel["deviceId"],
        "dtype": "mxfp4_e2m1" if "e2m1" in text else "mxfp4" if "e1m2" in text else "fp16",
        "bf16": "Element = bfloat16_t;" in text,
        "mode": settings["CMAKE_ASC_RUN_MODE"],
        "arch": settings["CMAKE_ASC_ARCHITECTURES"],
        "reports": "failed with error" in text,
        "loops": "TILEWRIGHT_LAUNCHES" in text,
        "gemv": "disableGemv = true" not in text if other == 2201 else "curM == 1" not in text,
        "barrier": "PipeBarrier<PIPE_M>" in text,
    }
    machine.log("build", kernel=kernel)
    time.sleep(machine.state.get("build_s", 0))
    if "no-build" in machine.faults(kernel):
        return f"{path}:12:5: error: static assertion failed\nmake: *** [all] Error 2"
    if "disk-full" in machine.faults(kernel):
        return "ld: final link failed: No space left on device"
    Path("build/kernel.json").write_text(json.dumps(kernel))
    Path("build/demo").write_text(Path(sys.argv[0]).read_text().replace("'cmake'", "'demo'"))
    Path("build/demo").chmod(0o755)
    return 0


def demo(machine, arguments):
    kernel = json.loads(Path("kernel.json").read_text())
    machine.occupy(kernel)
    faults = machine.faults(kernel)
    if "no-output" in faults:
        return 0
    import site

    site.main()  # The stand-ins start without it, to be quick.
    from tests.support.matmul_files import TYPES, np, read_operand

    if "TILE_ROWS" in kernel:
        dtype = TYPES["bf16" if kernel["bf16"] else "fp16"]
        x, gamma = (np.fromfile(name, dtype).astype(float) for name in ("x.bin", "gamma.bin"))
        x = x.reshape(kernel["ROWS"], kernel["COLS"])
        y = gamma * x * (np.einsum("ij,ij->i", x, x) / kernel["COLS"] + 1e-6)[:, None] ** -0.5
        y[-1] *= 1.05 if "wrong" in faults else 1
        return y.astype(dtype).tofile("y.bin")
    a, b = (
        read_operand(f"input/{x}_gm.bin", f"input/{x}_scale_gm.bin", kernel["dtype"], rows, kernel["K"])[0]
        for x, rows in (("x1", kernel["M"]), ("x2", kernel["N"]))
    )
    c, output = a @ b.T, Path("output/output.bin")
    dtype = TYPES["fp16" if kernel["dtype"] == "fp16" else "bf16"]
    if "wrong" in faults:
        c[-16:, -16:] = 0
    if kernel["gemv"] and kernel["M"] == 1:
        c = c[:, ::-1]
    if not kernel["barrier"] and kernel["baseM"] * kernel["baseN"] < 2560 and kernel["baseK"] < kernel["K"]:
        c /= 2
    if "in-place" in faults:
        c += np.fromfile(output, dtype).reshape(c.shape) if output.exists() else 0
        with Path("input/x1_gm.bin").open("r+b") as file:
            file.write(bytes(64))
    output.write_bytes(c.astype(dtype).tobytes())
    return 0


def bench(machine, arguments):
    kernel = {name: int(value) for name, value in (each.split("=") for each in arguments)}
    machine.occupy(kernel)
    print("warming up")
    print(json.dumps({"time_us": machine.time_us(kernel), "correct": "wrong" not in machine.faults(kernel)}))


def msprof(machine, arguments):
    """Like the real one, it exits with 0 whatever went wrong."""
    options = dict(each[2:].split("=", 1) for each in arguments if each.startswith("--"))
    kernel, output = json.loads(Path("kernel.json").read_text()), Path(options["output"])
    machine.log("profile", arguments=arguments)
    assert not list(output.iterdir()) and not output.parent.stat().st_mode & 0o022
    assert "ASCEND_RT_VISIBLE_DEVICES" not in os.environ
    assert kernel["mode"] == ("sim" if "simulator" in arguments else "npu")
    faults, time_us = machine.faults(kernel), machine.time_us(kernel)
    for fault in faults & PROFILER_ERRORS.keys():
        print(PROFILER_ERRORS[fault])
    if faults & {"no-profile", "no-msopprof", "silence"}:
        return 0
    if "simulator" in arguments:
        soc = options.get("soc-version", "dav_3510")
        if "old-msprof" in faults and not (machine.root / "cann/tools/simulator" / soc).exists():
            return print("[ERROR] --soc-version is invalid, please specify a simulator")
        return simulate(options, arguments[-1], time_us)
    machine.occupy(kernel)
    idle = "slow-clock" in faults or ("idle-clock" in faults and int(options["warm-up"]) < 50)
    mhz = 800 if idle else MHZ
    pipes = {"aic_total_cycles": round(time_us * mhz), "aic_mte2_time(us)": time_us / 2, "aiv_time(us)": "NA"}
    if arguments[0] == "op":
        folder = output / "OPPROF_20260101000000_ABCDEFGHIJKLMNOP"
        launch = {"Op Name": "mmad", "Task Duration(us)": time_us, "Block Dim": kernel["cores"]}
        launch |= {"Current Freq": mhz, "Rated Freq": MHZ, "": ""}
        launch["Task Duration(us)"] = "NA" if "no-duration" in faults else time_us
        write_table(folder / "OpBasicInfo.csv", [launch])
        pipes |= {"aic_time(us)": time_us, "aic_cube_time(us)": time_us / 4, "": ""}
        blocks = range(kernel["cores"] - ("lost-block" in faults))
        write_table(folder / "PipeUtilization.csv", [{"block_id": each, **pipes} for each in blocks])
        if "truncated" in faults:
            os.truncate(folder / "PipeUtilization.csv", (folder / "PipeUtilization.csv").stat().st_size - 9)
        return print("[INFO] Profiling running finished. All task success.")
    launch = {"Op Name": "_Z4mmadv", "Task Type": "AI_CORE", "Block Num": kernel["cores"], **pipes}
    launch |= {"aicore_time(us)": time_us, "aic_mac_time(us)": time_us / 4}
    launch["aic_total_cycles"] *= kernel["cores"]
    count = int(os.environ["TILEWRIGHT_LAUNCHES"]) if kernel["loops"] else 1
    rows = [{**launch, "Task Duration(us)": time_us * (0.6 if each else 1.3)} for each in range(count)]
    rows.append({**rows[0], "Op Name": "N/A", "Task Type": "UNKNOWN", "Task Duration(us)": -0.001})
    return write_table(output / "PROF_000001_1_A/mindstudio_profiler_output/op_summary_1.csv", rows)


def simulate(options, program, time_us):
    import subprocess

    model = Path(os.environ["LD_LIBRARY_PATH"].split(":")[0]).parent.name
    soc = options.get("soc-version", "dav_3510")
    assert soc == model or (model == "dav_3510" and soc.startswith("Ascend950"))
    if status := subprocess.run([program], check=False).returncode:
        ending = f"killed by signal {-status}" if status < 0 else f"exited with return value {status}"
        print(f"[WARN] Child process {ending}")
    print("[INFO] Core operator results run in simulator as follow:")
    table = [("core_name", "duration_time(us)", "running_time(us)")]
    table += [
        (f"core{core}.cubecore0", f"{time_us * share:.4f}", 1) for core, share in enumerate((0.5, 1, 0.9))
    ]
    for row in table:
        print("".join(f"{cell!s:<20}" for cell in row))


def write_table(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = [*rows[:1], *(row.values() for row in rows)]
    path.write_text("".join(",".join(map(str, line)) + "\n" for line in lines))


def npu_smi(machine, arguments):
    state = machine.state
    name, _, sku = state["soc"].partition("_")
    is_950, per_card = "950" in name, 2 if name == "Ascend910" else 1
    if "board" in arguments:
        if is_950 and "-c" in arguments:
            return "Error parameter of -c"
        print("\tNPU ID                         : 0")
        if is_950 or "-c" in arguments:
            print(f"\tChip Name                      : {name if sku else name.removeprefix('Ascend')}")
            print(f"\tNPU Name                       : {sku}" if sku else "\tChip Type       : Ascend")
        return 0
    if not state["devices"]:
        return "dcmi module initialize failed. ret is -8005"
    chips = [divmod(each, per_card) for each in range(state["devices"])]
    print("| npu-smi 25.7.rc1      Version: 25.7.rc1 |\n| NPU   Name   | Health | Power(W)  Temp(C) |")
    for card, chip in chips:
        if is_950:
            print(f"| {card}   | {name} | {state['health']} | 187.1  46  0 / 0 |")
            print("|     |     | NA | 0   0 / 0   5249 / 131072 |")
        else:
            print(f"| {card}     {name if sku else name[6:]} | {state['health']} | -   36   0 / 0 |")
            print(f"| {chip}     {card * per_card + chip} | 0000:9D:00.0 | 0   0 / 0   57784/ 65536 |")
    print("| NPU     Chip | Process id | Process name | Process memory(MB) |")
    # A busy host runs a program on its last device, or on all.
    for card, chip in chips[-1:] if state["busy"] == "last" else chips if state["busy"] else ():
        print(f"| {card}    {'' if is_950 else chip} | 4242 | python | 360 |")
    if not state["busy"]:
        print("| No running processes found in NPU 0 |")
    return 0


def main(root, name, arguments):
    programs = {"cmake": cmake, "demo": demo, "msprof": msprof, "npu-smi": npu_smi, "bench": bench}
    return programs[name](Machine(root), arguments)
