"""Tilewright, installed outside the checkout, tunes a shape."""

import json
import os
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
from tilewright.service.launch.server import create_app
from tilewright.service.workspace import Workspace
client = TestClient(create_app(Workspace()), "http://localhost")
assert "Tilewright" in client.get("/").text and client.get("/static/site.css").is_success
"""


def run(*command, cwd):
    env = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PIP_CONSTRAINT")}
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return done.stdout


def built_wheel(folder):
    run(sys.executable, "-m", "pip", "wheel", *OFFLINE, ROOT, cwd=folder)
    return next(folder.glob("tilewright-*.whl"))


def built_sdist(folder):
    run(sys.executable, "-m", "hatchling", "build", "--target", "sdist", "--directory", folder, cwd=ROOT)
    return next(folder.glob("tilewright-*.tar.gz"))


def git_url(folder):
    if not (ROOT / ".git").exists():
        pytest.skip("not a git checkout")
    return f"git+{ROOT.as_uri()}"


def install(source, folder):
    """A new environment with Tilewright in it, as its `bin` folder and its site-packages."""
    home = folder / "venv"
    venv.create(home, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": home}))
    # This lends our dependencies but not the checkout: the .pth files of a lent folder are not read.
    lent = [each for each in sys.path if each.endswith("site-packages")]
    (packages / "dependencies.pth").write_text("\n".join(lent))
    run(home / "bin" / "python", "-m", "pip", "install", *OFFLINE, "--ignore-installed", source, cwd=folder)
    return home / "bin", packages


def files_under(folder):
    found = (Path(top, name) for top, _, names in os.walk(folder, followlinks=True) for name in names)
    return {each.relative_to(folder) for each in found if "__pycache__" not in each.parts}


@pytest.mark.parametrize("source", [built_wheel, built_sdist])
def test_an_install_adds_one_name_with_every_file_of_the_source(source, tmp_path):
    _, packages = install(source(tmp_path), tmp_path)

    added = {each.name for each in packages.iterdir() if each.suffix not in (".dist-info", ".pth")}
    installed = files_under(packages / "tilewright")
    assert added == {"tilewright"}
    assert Path("py.typed") in installed
    assert installed == files_under(ROOT / "src" / "tilewright")


def test_an_installed_copy_tunes_beside_a_users_own_service_package(tmp_path):
    programs, packages = install(git_url(tmp_path), tmp_path)
    for name in ("service", "storage", "tuner", "analytical"):
        (packages / name).mkdir()
        (packages / name / "__init__.py").write_text("raise RuntimeError('the package of a user')")

    origin = run(programs / "python", "-c", "import tilewright; print(tilewright.__file__)", cwd=tmp_path)
    (result,) = json.loads(run(programs / "tilewright", "tune", "256x512x1024", "--json", cwd=tmp_path))
    run(programs / "python", "-c", SHOW_PAGE, cwd=tmp_path)

    assert Path(origin.strip()).is_relative_to(packages)
    assert (result["status"], result["evidence"], result["problem"]["K"]) == ("ok", "simulated", 1024)
    assert result["time_us"] > 0
