"""The one error that means "fix your input"."""


class InputError(ValueError):
    """Its message names the cause and is fit to show. The CLI exits with code 2."""
