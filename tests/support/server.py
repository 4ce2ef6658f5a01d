"""A real `tilewright serve` process, on the store that the environment names."""

import re
import signal
import subprocess
import sys
from contextlib import contextmanager

import httpx

from tests.support.shared import ROOT

TILEWRIGHT = (sys.executable, "-m", "tilewright")


@contextmanager
def serving(*options, stop=signal.SIGINT):
    """Yields a client. `stop` is the signal that ends the server; the client then has `log` and `status`."""
    command = (*TILEWRIGHT, "serve", "--port", "0", *options)
    with subprocess.Popen(command, cwd=ROOT, stderr=subprocess.PIPE, text=True) as process:
        try:
            banner = process.stderr.readline()
            url = re.search(r"http://\S+", banner)
            assert url, banner
            with httpx.Client(base_url=url[0], timeout=60, trust_env=False) as client:
                client.pid = process.pid
                yield client
            process.send_signal(stop)
            _, log = process.communicate(timeout=30)
            assert "Traceback" not in log, log
            client.log, client.status = banner + log, process.returncode
        finally:
            process.kill()
