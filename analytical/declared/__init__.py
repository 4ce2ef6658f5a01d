"""Kernels that a user declares as data: their expressions, their declarations and their spaces."""
