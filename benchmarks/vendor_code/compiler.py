"""Compiling the vendor's sources with g++, and running the programs that check our answers."""

import hashlib
import re
import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path

from tilewright.analytical.chips import Chip

CPP = Path(__file__).with_name("cpp")
ARCHITECTURES = {"910": 2201, "950": 3510}

Faults = dict[int, str]
"""The first fault of each answer that has one, by the answer's place in its list."""

_GCC = ("g++", "-std=c++17", "-w", "-fpermissive", "-fno-diagnostics-show-caret", f"-I{CPP}")


def gcc(*arguments: object) -> subprocess.CompletedProcess[str]:
    """Run g++ and return its outcome, whether or not it succeeded."""
    return subprocess.run([*_GCC, *map(str, arguments)], capture_output=True, text=True)


def compile_object(build: Path, text: str, *flags: object) -> Path:
    """The object file of that source text. One that was built from the same text and stand-ins is reused."""
    stand_ins = [path.read_text() for path in sorted(CPP.iterdir()) if path.name in text + str(flags)]
    digest = hashlib.sha256(repr((text, flags, stand_ins)).encode()).hexdigest()[:16]
    source, target = build / f"{digest}.cpp", build / f"{digest}.o"
    if not target.exists():
        source.write_text(text)
        _require(gcc("-c", source, "-o", target, *flags))
    return target


def run_program(build: Path, objects: Sequence[Path], cases: Iterable[Iterable[object]]) -> Faults:
    """Link the objects, and give the program one line for each case. See `check_each` in cpp/fault.h."""
    _require(gcc(*objects, "-o", build / "check"))
    lines = [" ".join(map(str, case)) + "\n" for case in cases]
    done = subprocess.run([build / "check"], input="".join(lines), capture_output=True, text=True)
    _require(done)
    verdicts = [line.split("\t", 1) for line in done.stdout.splitlines()]
    if len(verdicts) != len(lines):
        raise SystemExit(f"{build / 'check'} judged {len(verdicts)} of {len(lines)} answers")
    return {int(index): message for index, message in verdicts if message}


def _require(done: subprocess.CompletedProcess[str]) -> None:
    if done.returncode:
        errors = [line for line in done.stderr.splitlines() if "error" in line or "undefined" in line]
        shown = "\n".join(list(dict.fromkeys(errors))[:20]) or done.stderr + done.stdout[-100:]
        raise SystemExit(f"{done.args[0]} ended with status {done.returncode}:\n{shown}")


def vendor_text(*paths: Path) -> str:
    """The files' text without their includes and comments, to be compiled against our stand-ins instead."""
    text = "\n".join(path.read_text(encoding="utf-8") for path in paths)
    text = re.sub(r'("(?:\\.|[^"\\\n])*")|/\*.*?\*/|//[^\n]*', r"\1", text, flags=re.DOTALL)
    return re.sub(r"^\s*#\s*(include|pragma once).*$", "", text, flags=re.MULTILINE)


def empty_headers(build: Path, *names: str) -> str:
    """The flag that finds these CANN headers, all empty: a stand-in declares what they would."""
    for name in names:
        (build / "include" / name).parent.mkdir(parents=True, exist_ok=True)
        (build / "include" / name).touch()
    return f"-I{build / 'include'}"


def chip_values(chip: Chip) -> tuple[int, ...]:
    """A chip as cpp/host.h reads it."""
    buffers = (chip.l0a_bytes, chip.l0b_bytes, chip.l0c_bytes, chip.l1_bytes, chip.ub_bytes, chip.bias_bytes)
    return (int(chip.family == "950"), chip.cube_cores, chip.vector_cores, *buffers)
