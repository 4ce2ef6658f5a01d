"""Real worker processes, and a stand-in device for them that is steered through files."""

import os
import re
import shlex
import signal
import subprocess
import time
from pathlib import Path

from tests.support.server import TILEWRIGHT
from tests.support.shared import ROOT
from tilewright.service.jobs.documents import OPEN_STATES
from tilewright.service.jobs.status import job_status
from tilewright.storage.database import URL_VARIABLE
from tilewright.tuner.runners.lock import LOCK_VARIABLE

CHIP = "Ascend950PR_9589"

# It keeps to the shell's built-ins, because eight of these share the cores with the workers under test.
_BENCH = """
cd "${0%/*}"
if [ -e "fault-$1" ]; then echo "open device failed, error code 507033" >&2; exit 1; fi
echo "$*" >> runs
if [ -e hangs ] && grep -qx "$(wc -l < runs | tr -d ' ')" hangs; then
    sleep 600 & echo $! > sleeper.new; mv sleeper.new sleeper; wait
fi
read pause < pause; sleep "$pause"
echo $((100 + ($3 * 3 + $4 * 5 + $5 * 7 + $6 * 11 + $7 * 13 + $8 * 17 + $9) % 19))
"""
_ARGUMENTS = "{device} {M} {singleCoreM} {singleCoreN} {baseM} {baseN} {baseK} {stepKa} {stepKb}"


def wait_for(condition, timeout_s=120):
    """Returns the condition's first true value. The limit allows for compiling the model."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout_s} s"
        time.sleep(0.03)
    return value


def finished(workspace, job, timeout_s=120):
    def ended():
        status = job_status(workspace, job["id"])
        return status["state"] not in OPEN_STATES and status

    return wait_for(ended, timeout_s)


def is_alive(pid):
    """A zombie is dead: in a container nothing may reap it."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


class Fleet:
    """Starts processes on one store, and ends them all in `close`."""

    def __init__(self, url, folder):
        self.url, self.folder, self._processes = url, folder, []
        (folder / "bench.sh").write_text(_BENCH)
        self.command = f"sh {shlex.quote(str(folder / 'bench.sh'))} {_ARGUMENTS}"
        (folder / "log").touch()
        self.reset()

    def reset(self, pause_s=0):
        """Forget the runs so far. Each new one takes `pause_s`."""
        for each in (self.folder / "hangs", *self.folder.glob("fault-*"), self.folder / "sleeper"):
            each.unlink(missing_ok=True)
        (self.folder / "runs").write_text("")
        (self.folder / "pause").write_text(f"{pause_s}\n")

    def runs(self):
        """The device and the M of each run that began, in order."""
        return [tuple(map(int, line.split()[:2])) for line in (self.folder / "runs").read_text().splitlines()]

    def hang(self, run):
        """The run of this number, from 1, will fork a child and never end."""
        with (self.folder / "hangs").open("a") as hangs:
            print(run, file=hangs)

    def sleeper(self):
        """Waits for a run to hang, and gives its child's pid."""
        path = self.folder / "sleeper"
        wait_for(path.exists)
        pid = int(path.read_text())
        path.unlink()
        return pid

    def fault(self, device):
        """The device cannot be opened for as long as this file exists."""
        return self.folder / f"fault-{device}"

    def start(self, *arguments):
        """`tilewright ARGUMENTS`."""
        env = {**os.environ, URL_VARIABLE: self.url, LOCK_VARIABLE: str(self.folder)}
        with (self.folder / "log").open("a") as log:
            command = [*TILEWRIGHT, *map(str, arguments)]
            self._processes.append(subprocess.Popen(command, cwd=ROOT, env=env, stdout=log, stderr=log))
        return self._processes[-1]

    def device_worker(self, *options):
        """It serves the recipe `command`."""
        return self.start("worker", "--runner=command", "--command", self.command, "--chip", CHIP, *options)

    def server(self):
        """The process, and the URL that it announced."""
        known = len(self.log)
        process = self.start("serve", "--port=0")
        return process, wait_for(lambda: re.search(r" at (http://\S+) ", self.log[known:]))[1]

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def close(self):
        for process in self._processes:
            process.send_signal(signal.SIGTERM)
        for process in self._processes:
            try:
                process.wait(30)
            finally:
                process.kill()
