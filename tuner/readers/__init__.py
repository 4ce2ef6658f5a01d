"""Readers of the files that users bring. Nothing here imports numpy."""
