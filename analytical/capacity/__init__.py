"""What serving a language model asks of chips: its kernels, its memory and its traffic."""
