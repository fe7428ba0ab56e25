"""The answers that refuse a request."""

from typing import Final

_LONGEST_QUOTE: Final = 200


class Refusal(Exception):
    """A job will never be started. The text says why, and is fit to show a user."""


class Unsatisfiable(Refusal):
    """The request would not fit even if every node were up and idle."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"unsatisfiable request: {reason}")


class Undecided(Refusal):
    """The search ran out of steps, so the request may or may not fit."""

    def __init__(self) -> None:
        super().__init__(
            "undecided request: the search found no fit within its budget, though there may be one; "
            "ask for fewer kinds of slot, or say how they lie on nodes"
        )


def show(text: str) -> str:
    """A user's text, made short and safe to put in a message."""
    short = text if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + "..."
    return short if short.isprintable() else ascii(short)
