"""Where the interfaces are put together, for `tilewright serve` and `tilewright worker`."""
