"""Matrix multiplication on the Cube unit."""
