"""The REST API: lookups in `tilings`, and one module in `routes` for each other group of paths."""
