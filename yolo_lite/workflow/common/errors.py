"""Telling the user's mistakes from our own."""


class UserError(ValueError):
    """Something is wrong with a path, a setting or a file, and the message names it.

    A command shows this as one line. Any other `ValueError` is a bug, and ends with a traceback.
    """


class MissingExtra(ModuleNotFoundError):
    """An optional package is not installed."""
