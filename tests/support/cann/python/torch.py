"""A stand-in for the few calls of torch that the runner's program makes, on numpy."""

from types import SimpleNamespace

import ml_dtypes
import numpy as np

__version__ = "2.7.1"
float16, bfloat16, float32, uint8 = np.float16, ml_dtypes.bfloat16, np.float32, np.uint8
npu = backend = None
"""Importing torch_npu sets both."""


class Tensor:
    def __init__(self, data, device="cpu", layout=2, transposed=False):
        self.data, self.device, self.layout, self.transposed = data, device, layout, transposed

    def reshape(self, shape):
        return Tensor(self.data.reshape(shape), self.device)

    def t(self):
        return Tensor(self.data.T, self.device, self.layout, not self.transposed)

    def to(self, dtype):
        return Tensor(self.data.astype(dtype), self.device)

    def view(self, dtype):
        return Tensor(self.data.view(dtype), self.device)

    def npu(self):
        return Tensor(self.data, "npu")

    def cpu(self):
        return Tensor(self.data.copy())

    def numpy(self):
        assert self.device == "cpu" and self.data.dtype != bfloat16
        return self.data

    def fill_(self, value):
        if value != 0:  # The buffer that flushes L2 is too large to touch in a test.
            self.data[...] = value
        return self

    def sum(self):
        backend.read(self.data.nbytes)
        return SimpleNamespace()


def frombuffer(buffer, dtype):
    return Tensor(np.frombuffer(buffer, dtype))


def empty(shape, dtype, device):
    return Tensor(np.zeros(shape, dtype), device)


def matmul(a, b, out):
    mm(a, b, out=out)


def mm(a, b, out_dtype=None, *, out):
    addmm(None, a, b, out_dtype, out=out)


def addmm(bias, a, b, out_dtype=None, *, out):
    assert out.data.dtype == (out_dtype or a.data.dtype)
    backend.matmul(a, b, bias, out, widens=out_dtype is not None)
