"""Kernel `stock`: CANN's MatMulV3 on the 910, whose tiling is an entry of its knowledge bank."""
