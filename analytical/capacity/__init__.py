"""What serving a language model asks of chips: its kernels, its memory and its traffic."""

MAX_CHIPS = 1024
"""The most chips in one replica."""
