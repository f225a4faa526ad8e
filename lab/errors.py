"""The lab's one exception."""


class LabError(Exception):
    """The lab could not do what was asked; the message says why."""
