"""The one error that the writer raises for bad input."""


class WriterError(Exception):
    """The input cannot be turned into a correct trace. The message says why."""
