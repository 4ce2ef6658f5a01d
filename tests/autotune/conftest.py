"""Real Triton kernels in Triton's interpreter, with a timer that the test controls."""

import pytest


@pytest.fixture(autouse=True)
def interpreter(monkeypatch, tmp_path):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for variable in ("TILEWRIGHT_TUNE", "TILEWRIGHT_SERVER"):
        monkeypatch.delenv(variable, raising=False)
