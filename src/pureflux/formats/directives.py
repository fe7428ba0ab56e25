"""Submission directives (RFC 36): options that are written in a script's comments."""

import re
from collections.abc import Iterator
from typing import Final, NamedTuple

from pureflux.formats.errors import FormatError, shown

_SENTINEL: Final = re.compile(r"(\W*)(?:flux|FLUX):")
_PIECE: Final = re.compile(
    r"""(?P<space>\s+) | (?P<comment>\#.*)
    | (?P<triple>\"{3}|'{3}) (?: (?P<literal>.*?)(?P=triple) | \s*$ | (?P<unclosed>.+) )
    | '(?P<single>[^']*)' | "(?P<double>(?:[^"\\]|\\.)*)" | \\(?P<escaped>.) | (?P<bare>[^\s\#'"\\]+)""",
    re.VERBOSE,
)

#: The number of a line, and what follows its sentinel, or None if it has none.
_Lines = Iterator[tuple[int, str | None]]


class Directive(NamedTuple):
    line: int
    words: list[str]


def parse(script: str) -> list[Directive]:
    """Each directive that is not empty. Errors start with the number of their line."""
    lines = _marked_lines(script)
    found = [Directive(number, _words(number, text, lines)) for number, text in lines if text is not None]
    for line, words in found:
        if words and not words[0].startswith("-"):
            raise _error(line, f"unknown directive {shown(words[0])}; a directive holds options, such as -N2")
    return [directive for directive in found if directive.words]


def _marked_lines(script: str) -> _Lines:
    first: re.Match[str] | None = None
    ended_at = 0
    for number, line in enumerate(script.split("\n"), 1):
        if not (match := _SENTINEL.match(line)):
            # An editor may have trimmed the blank at the end of a line that has only the prefix.
            if first and not ended_at and line.rstrip() not in ("", first[1].rstrip()):
                ended_at = 0 if line.startswith(first[1]) else number
            yield number, None
        elif ended_at:
            raise _error(
                number, f"orphan {shown(match[0])} detected: move this directive above line {ended_at}"
            )
        elif (first := first or match)[0] != match[0]:
            raise _error(
                number, f"sentinel changed from {shown(first[0])} to {shown(match[0])}; use only one"
            )
        else:
            yield number, line[match.end() :].removesuffix("\r")


def _words(number: int, text: str, later: _Lines) -> list[str]:
    words: list[str] = []
    position, within = 0, False
    while position < len(text):
        piece = _PIECE.match(text, position)
        if not piece:
            raise _error(number, f"{shown(text[position:])} leaves a quotation or an escape open")
        if piece["unclosed"]:
            raise _error(number, "unclosed triple quote; one that opens several lines must end its line")
        position = piece.end()
        if piece["space"] or piece["comment"]:
            within = False
            continue
        if piece["triple"] and piece["literal"] is None:
            value = _multiline(number, piece["triple"], len(text) - len(text.lstrip()), later)
        elif piece["double"] is not None:
            value = re.sub(r'\\([$`"\\])', r"\1", piece["double"])
        else:
            value = piece["literal"] or piece["single"] or piece["escaped"] or piece["bare"] or ""
        words.append((words.pop() if within else "") + value)
        within = True
    return words


def _multiline(start: int, quote: str, indent: int, later: _Lines) -> str:
    lines: list[str] = []
    for number, text in later:
        if text is None:
            raise _error(
                start, f"unterminated multi-line quote: line {number} does not begin with the sentinel"
            )
        text = text[:indent].lstrip() + text[indent:]
        if quote not in text:
            lines.append(text)
            continue
        last, _, rest = text.partition(quote)
        if rest.strip():
            raise _error(number, "a triple quote that closes several lines must end its line")
        return "\n".join([*lines, last])
    raise _error(start, "unterminated multi-line quote")


def _error(line: int, problem: str) -> FormatError:
    return FormatError(f"line {line}: {problem}")
