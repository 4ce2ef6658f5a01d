"""How the store fails. Apart from the rest, so that callers can catch it without importing SQLAlchemy."""


class StoreError(Exception):
    """The store cannot be used. The message is one line, and holds no password."""
