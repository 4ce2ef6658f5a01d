"""The web pages: rendered on the server from the use cases, with no build step and no outside request."""
