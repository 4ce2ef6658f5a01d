"""An engine pays only for what it uses."""

import subprocess
import sys

import tilewright


def modules_after(code):
    script = f"import sys, tilewright\n{code}\nprint(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", script], text=True).split())


def test_the_import_loads_nothing_else():
    assert not any(each.startswith(("tilewright.", "numpy", "sqlalchemy")) for each in modules_after(""))


def test_a_stored_answer_loads_no_model():
    tilewright.connect().tune("matmul", "8x512x512")
    loaded = modules_after("assert tilewright.connect().best('matmul', '8x512x512').origin == 'stored'")
    assert loaded.isdisjoint({"numpy", "numba", "optuna", "pydantic", "urllib3"})


def test_every_public_name_is_there():
    assert all(getattr(tilewright, name).__name__ == name for name in tilewright.__all__)
    assert not hasattr(tilewright, "conect")
