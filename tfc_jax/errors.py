"""The error that the command line shows without a traceback."""


class UserError(ValueError):
    """A problem that the user can fix. The message names the place and the cause."""
