"""Which tiling to run next."""
