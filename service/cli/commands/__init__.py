"""One module per command or group, each exposing `command`. `--help` imports them all: keep them light."""
