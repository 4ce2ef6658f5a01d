"""The two ways in which a request can fail."""


class InputError(ValueError):
    """The user's input cannot be understood. The message is one line and says what is allowed."""


class NoTilingError(Exception):
    """A valid problem that its kernel cannot run. The message names the rule and a remedy."""
