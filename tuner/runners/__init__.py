"""Ways to time a tiling."""
