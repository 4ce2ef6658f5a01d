"""Tilewright tunes, stores and serves the tilings of Huawei Ascend kernels."""
