"""Measurements of the product against its targets. Run each as `python -m benchmarks.NAME`."""
