"""The replacement strings of a sweep, such as {cc} and {0./}.

Each is first swapped for a marker that no other text holds. A jobspec is built with the markers in place,
and each job's values go where they ended up, so no value is ever read as a template or as a rule.
"""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Final

from msgspec import Struct

from pureflux.formats.errors import FormatError, shown, suggestion

Method = Callable[[str], object]

METHODS: Final[Mapping[str, Method]] = {
    "%": lambda text: os.path.splitext(text)[0],
    "/": os.path.basename,
    "//": os.path.dirname,
    "/%": lambda text: os.path.basename(os.path.splitext(text)[0]),
}

# The job shell's {{tags}} match first, with no name, so that they are passed over.
_FIELD: Final = (
    r"\{\{[^{}]*\}\}|(?P<dollar>\$)?(?P<field>"
    r"\{(?P<name>cc|seq1?|[0-9]{0,9})(?:\.(?P<method>[\w%/]+))?(?P<style>(?:![rsa])?(?::[^{}]*)?)\})"
)


class Copy(Struct, gc=False):
    """What tells one job of a sweep from the others."""

    cc: int | None = None
    seq: int = 0
    inputs: Sequence[str] = ()


class Fields:
    """The replacement strings that a command uses. Braces that make none stay as they are."""

    def __init__(
        self, *, has_cc: bool, input_lists: int = 0, methods: Mapping[str, Method] = METHODS
    ) -> None:
        self._has_cc = has_cc
        self._input_lists = input_lists
        self._methods = methods
        self._token = os.urandom(12).hex()
        self._indexes: dict[tuple[str | int, str | None, str], int] = {}
        self._readers: list[Callable[[Copy], str]] = []

    def mark(self, text: str) -> str:
        """Swap each replacement string for its marker."""
        unnumbered = 0

        def marker(match: re.Match[str]) -> str:
            nonlocal unnumbered
            name = match["name"]
            if name is None or not (self._has_cc if name == "cc" else self._input_lists):
                return match[0]
            source: str | int = int(name) if name.isdecimal() else name
            if not name:
                source = unnumbered if self._input_lists > 1 else 0
                unnumbered += 1
            try:
                index = self._index(source, match["method"], match["style"])
            except FormatError as error:
                if match["dollar"]:  # a shell's, such as ${1:-default}
                    return match[0]
                raise FormatError(f"invalid replacement string {shown(match['field'])}: {error}") from None
            return f"{match['dollar'] or ''}<{self._token}:{index}>"

        return re.sub(_FIELD, marker, text) if "{" in text else text

    def is_marked(self, text: str) -> bool:
        return self._token in text

    def indexes(self, marked: str) -> list[int]:
        """The places, among a job's values, of those that the text uses."""
        return [int(index) for index in self._split(marked)[1::2]]

    def pattern(self, marked: str) -> str:
        """A string for `str.format`, which takes a job's values."""
        pieces = self._split(marked.replace("{", "{{").replace("}", "}}"))
        pieces[1::2] = [f"{{{index}}}" for index in pieces[1::2]]
        return "".join(pieces)

    def values(self, copy: Copy) -> list[str]:
        return [read(copy) for read in self._readers]

    def filled(self, value: Any, values: Sequence[str]) -> Any:
        """A copy of a string, list or mapping with a job's values in place of the markers."""
        if isinstance(value, str):
            return self.pattern(value).format(*values) if self.is_marked(value) else value
        if isinstance(value, list):
            return [self.filled(item, values) for item in value]
        if isinstance(value, dict):
            return {key: self.filled(item, values) for key, item in value.items()}
        return value

    def _split(self, marked: str) -> list[str]:
        return re.split(f"<{self._token}:([0-9]+)>", marked)

    def _index(self, source: str | int, method: str | None, style: str) -> int:
        key = source, method, style
        if key not in self._indexes:
            self._readers.append(self._reader(source, method, style))
            self._indexes[key] = len(self._indexes)
        return self._indexes[key]

    def _reader(self, source: str | int, method_name: str | None, style: str) -> Callable[[Copy], str]:
        show = f"{{0{style}}}".format
        if isinstance(source, int) and source >= self._input_lists:
            raise FormatError(f"the inputs are numbered from 0 to {self._input_lists - 1}")
        if method_name is not None:
            if isinstance(source, str):
                raise FormatError("only an input has methods")
            return self._method_reader(source, method_name, show)
        try:
            show("" if isinstance(source, int) else 0)
        except ValueError as error:
            raise FormatError(str(error)) from None
        match source:
            case int(position):
                return lambda copy: show(copy.inputs[position])
            case "cc":
                return lambda copy: show(copy.cc)
            case _:
                first = 1 if source == "seq1" else 0
                return lambda copy: show(copy.seq + first)

    def _method_reader(
        self, position: int, name: str, show: Callable[[object], str]
    ) -> Callable[[Copy], str]:
        method = self._methods.get(name)
        if method is None:
            raise FormatError(f"unknown method; {suggestion(name, self._methods)}")

        def read(copy: Copy) -> str:
            text = copy.inputs[position]
            try:
                return show(method(text))
            except Exception as error:  # --define runs the user's code
                raise FormatError(f"{{.{name}}} of {shown(text)}: {type(error).__name__}: {error}") from None

        return read
