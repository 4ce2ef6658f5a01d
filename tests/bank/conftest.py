"""A 910B3 host with the stand-in for torch_npu."""

import pytest

from tests.support.cann import HERE


@pytest.fixture
def npu(host, monkeypatch, tmp_path):
    host.set(soc="Ascend910B3", cube_cores=20, library_us=100.0, entry_us=[[{}, 80.0]])
    monkeypatch.setenv("PYTHONPATH", str(HERE / "python"))
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    return host


@pytest.fixture(autouse=True)
def no_bank_of_the_testers(monkeypatch, tmp_path):
    monkeypatch.delenv("TUNE_BANK_PATH", raising=False)
    monkeypatch.setenv("ASCEND_CACHE_PATH", str(tmp_path))
