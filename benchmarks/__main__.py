"""Run every benchmark, one after another. Each also runs alone, as `python -m benchmarks.NAME`.

`vendor_code` is left out, because it needs the path of the vendor's checkouts.
"""

import subprocess
import sys

RUNS = (
    "accuracy",
    "vendor",
    "search_quality",
    "estimator",
    "cli",
    "sweep",
    "landscapes",
    "device_search --full --peers 4",
    "device_search --chips banks power blend harsh channels ports foreign",
    "retuning",
    "dispatch",
    "numerics",
    "swiglu",
    "lookups",
    "python_api",
    "triton_launch",
    "triton_live",
    "jobs --large",
    "workers",
    "crashes",
    "load",
    "files",
    "capacity",
    "serving",
    "pages",
)


def main() -> int:
    failed = []
    for run in RUNS:
        print(f"\n# python -m benchmarks.{run}", flush=True)
        if subprocess.run([sys.executable, "-m", *f"benchmarks.{run}".split()]).returncode:
            failed.append(run)
    if failed:
        print(f"\nThese did not finish: {', '.join(failed)}")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
