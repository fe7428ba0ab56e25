"""Checks on the values of a JSON or YAML document, with errors that name the value's place."""

import math
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NoReturn

import msgspec

from pureflux.formats.errors import FormatError, closest, shown, suggestion
from pureflux.formats.limits import MAX_NESTING

Path = tuple[str | int, ...]
"""The keys and indexes that lead from the top of a document to a value."""

_SHOWN_STEPS = 24


def place(path: Sequence[str | int]) -> str:
    """A path as users write it: `resources[0].with[1].count`."""
    steps = []
    for step in path[:_SHOWN_STEPS]:
        plain = isinstance(step, str) and 0 < len(step) <= 60 and step.isprintable() and " " not in step
        steps.append(f".{step}" if plain else f"[{shown(step)}]")
    return "".join(steps).removeprefix(".") + "..." * (len(path) > _SHOWN_STEPS)


def refuse(path: Path, problem: object) -> NoReturn:
    raise FormatError(f"{place(path)}: {problem}" if path else str(problem)) from None


def mapping(value: object, path: Path) -> dict[str, Any]:
    if not isinstance(value, dict):
        refuse(path, f"must be a mapping of keys to values, not {shown(value)}")
    return value


def sequence(value: object, path: Path) -> Sequence[Any]:
    if not isinstance(value, (list, tuple)):
        refuse(path, f"must be a list, not {shown(value)}; put the items in [ ], or begin each with '- '")
    return value


def text(value: object, path: Path) -> str:
    if not isinstance(value, str):
        fix = "; put it in quotes" if isinstance(value, (int, float)) else ""
        refuse(path, f"must be a string, not {shown(value)}{fix}")
    return value


def name(value: object, path: Path) -> str:
    """A string that may stand in a message or a variable as it is."""
    result = text(value, path)
    if not result or not result.isprintable():
        refuse(path, f"must be a name of one or more printable characters, not {shown(result)}")
    return result


def whole(value: object, path: Path, least: int, most: int) -> int:
    if type(value) is not int or value < least:
        refuse(path, f"must be a whole number, {least} or more, not {shown(value)}")
    if value > most:
        refuse(path, f"may be at most {most}, not {shown(value)}")
    return value


def seconds(value: object, path: Path, most: float) -> float:
    if isinstance(value, bool) or not isinstance(value, (int, float)) or not value >= 0:
        refuse(path, f"must be a number of seconds, zero or more, not {shown(value)}")
    if value > most:
        refuse(path, f"may be at most {most:.0f} seconds, not {shown(value)}")
    return float(value)


def require_keys(value: dict[str, Any], path: Path, required: Iterable[str]) -> None:
    for key in required:
        if key not in value:
            near = next((other for other in list(value)[:100] if closest(other, [key])), None)
            if near is not None:
                refuse(path, f"unknown key {shown(near)}; did you mean {key!r}?")
            refuse(path, f"the key {key!r} is missing; add it")


def allow_keys(value: dict[str, Any], path: Path, allowed: Collection[str]) -> None:
    for key in value:
        if key not in allowed:
            refuse(path, f"unknown key {shown(key)}; {suggestion(key, allowed)}")


def check_json(value: object, path: Path = ()) -> None:
    """Refuse what JSON cannot hold, and nesting past the limit. The text of strings is not read."""
    items: Iterable[tuple[Any, Any]]
    if isinstance(value, dict):
        items = value.items()
        try:
            "".join(value)
        except TypeError:
            key = next(key for key in value if not isinstance(key, str))
            refuse(path, f"a key must be a string, not {shown(key)}; put it in quotes")
    elif isinstance(value, (list, tuple)):
        items = enumerate(value)
    elif type(value) is float and not math.isfinite(value):
        refuse(path, f"must be a finite number, not {value}")
    elif value is None or type(value) in (str, int, float, bool):
        return
    else:
        refuse(path, f"JSON cannot hold {shown(value)}")
    if len(path) >= MAX_NESTING:
        refuse(path, f"nested deeper than the limit of {MAX_NESTING} levels")
    for key, item in items:
        if type(item) is not str and type(item) is not int:
            check_json(item, (*path, key))


def check_utf8(value: object, path: Path = ()) -> None:
    """Refuse the first string that stands for bytes that were not UTF-8."""
    if isinstance(value, str):
        try:
            value.encode()
        except UnicodeEncodeError:
            refuse(path, f"{shown(value)} holds bytes that are not UTF-8; convert it or leave it out")
    elif isinstance(value, dict):
        for key, item in value.items():
            check_utf8(key, path)
            check_utf8(item, (*path, key))
    elif isinstance(value, (list, tuple)):
        for index, item in enumerate(value):
            check_utf8(item, (*path, index))


def decode_json(data: bytes | str, what: str) -> Any:
    """Read JSON that a program wrote. `what` names it in errors."""
    try:
        return msgspec.json.decode(data)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise FormatError(f"{what} is not valid JSON: {error}") from None
    except RecursionError:
        raise FormatError(f"{what} is nested deeper than the limit of {MAX_NESTING} levels") from None


def as_text(data: bytes) -> str | None:
    """The bytes as a string, unless they are not UTF-8 or hold a NUL, which C's JSON readers refuse."""
    try:
        return None if b"\0" in data else data.decode()
    except UnicodeDecodeError:
        return None


def os_text(value: object, path: Path) -> str:
    """A string that the operating system will be given."""
    result = text(value, path)
    if "\0" in result:
        refuse(path, "holds a NUL character, which no program can be given; remove it")
    return result


def json_or_text(given: str) -> object:
    """A value on a command line."""
    try:
        return msgspec.json.decode(given)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return given
