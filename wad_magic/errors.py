"""The exception for errors that are shown to the user as a message."""


class UserError(Exception):
    """A command cannot be executed. The message states the cause and the remedy."""
