"""Tilewright, installed outside the checkout, tunes a shape."""

import json
import os
import site
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.support.shared import ROOT

OFFLINE = ("--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir")
SHOW_PAGE = """
from fastapi.testclient import TestClient
from service.api import create_app
from service.workspace import Workspace
client = TestClient(create_app(Workspace()), "http://localhost")
assert "Tilewright" in client.get("/").text and client.get("/static/site.css").is_success
"""


def run(*command, cwd):
    env = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PIP_CONSTRAINT")}
    env["TILEWRIGHT_DATABASE_URL"] = f"sqlite:///{cwd / 'store.db'}"
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return done.stdout


def built_wheel(folder):
    run(sys.executable, "-m", "pip", "wheel", *OFFLINE, ROOT, cwd=folder)
    return next(folder.glob("tilewright-*.whl"))


def git_url(folder):
    if not (ROOT / ".git").exists():
        pytest.skip("not a git checkout")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [built_wheel, git_url])
def test_an_installed_copy_tunes(source, tmp_path):
    home = tmp_path / "venv"
    venv.create(home, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": home}))
    # This lends our dependencies but not the checkout: the .pth files of a lent folder are not read.
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    python = home / "bin" / "python"
    run(python, "-m", "pip", "install", *OFFLINE, "--ignore-installed", source(tmp_path), cwd=tmp_path)

    origin = run(python, "-c", "import analytical; print(analytical.__file__)", cwd=tmp_path)
    (result,) = json.loads(run(home / "bin" / "tilewright", "tune", "256x512x1024", "--json", cwd=tmp_path))
    run(python, "-c", SHOW_PAGE, cwd=tmp_path)

    assert Path(origin.strip()).is_relative_to(packages)
    assert (result["status"], result["evidence"], result["problem"]["K"]) == ("ok", "simulated", 1024)
    assert result["time_us"] > 0
