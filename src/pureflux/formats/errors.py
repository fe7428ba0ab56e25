"""The error that every parser raises, and the pieces its messages are made of."""

from collections.abc import Iterable

_SHOWN_CHARACTERS = 60


class FormatError(ValueError):
    """Input breaks its format. The text names the place and the fix, and is fit to show a user."""


def shown(value: object) -> str:
    """Describe a user's value in a few words that are safe to print on a terminal."""
    match value:
        case str():
            return repr(value[:_SHOWN_CHARACTERS]) + "..." * (len(value) > _SHOWN_CHARACTERS)
        case None:
            return "null"
        case bool():
            return str(value).lower()
        case int() if value.bit_length() > 128:
            return "a huge number"
        case int() | float():
            return str(value)
        case dict():
            return "a mapping" if value else "an empty mapping"
        case list() | tuple():
            return "a list" if value else "an empty list"
        case _:
            return f"a value of type {type(value).__name__}"


def closest(word: str, choices: Iterable[str], likeness: float = 0.7) -> str | None:
    """The choice that `word` may be a misspelling of."""
    import difflib

    matches = difflib.get_close_matches(word[:_SHOWN_CHARACTERS].lower(), list(choices), 1, likeness)
    return matches[0] if matches else None


def suggestion(word: str, choices: Iterable[str]) -> str:
    """What to write in place of the unknown `word`: its nearest choice, or else the list of them."""
    choices = list(choices)
    if nearest := closest(word, choices):
        return f"did you mean {shown(nearest)}?"
    return "use one of " + ", ".join(map(shown, choices[:12])) + ", ..." * (len(choices) > 12)


def column_error(what: str, text: str, position: int, problem: str) -> FormatError:
    """An error at an offset of a one-line language, which quotes the text from there on."""
    where = f"at {shown(text[position:])}" if position < len(text) else "at its end"
    return FormatError(f"{what} {shown(text)}, column {position + 1} ({where}): {problem}")
