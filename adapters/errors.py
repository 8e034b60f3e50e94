"""Failures that are the input's, not the program's. Their messages are written for users."""


class UserError(Exception):
    """A wrong path, setting or table. The command prints it as one line."""


class SetupError(UserError):
    """A setting that a worker's machine cannot meet. It ends the run, and no scan is blamed."""


class UnreadableError(Exception):
    """A file that cannot become a scan. The run lists it and goes on."""


class SkippedError(Exception):
    """A sound file that is not an original volume."""


class PacsError(Exception):
    """A PACS that is down, refuses, or answers wrongly. The step can be tried again."""
