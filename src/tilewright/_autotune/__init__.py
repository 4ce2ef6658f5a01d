"""The parts of the `autotune` decorator. Triton and PyTorch are imported only where a launch needs them."""
