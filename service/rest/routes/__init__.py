"""One module per group of routes, each exposing `router(workspace)`."""
