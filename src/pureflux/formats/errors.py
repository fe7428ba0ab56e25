"""The error that every parser raises."""


class FormatError(ValueError):
    """Input breaks its format. The text names the place and the fix, and is fit to show a user."""
