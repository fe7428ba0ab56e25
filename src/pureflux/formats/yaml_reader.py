"""Builds plain data from YAML's events, within limits, and without YAML 1.1's surprises.

Unquoted values are read as YAML 1.2 reads them, and a number with a leading zero is text. So `no`,
`1:30`, `010` and dates stay as they were written. Keys are always text. Two places in a jobspec
have rules of their own: a variable's value is text (`1.10` is not 1.1), and `exclusive` takes
`yes` and `no`.
"""

import re
from collections.abc import Iterator
from typing import Any, NoReturn

import yaml

from pureflux.formats.errors import FormatError, shown
from pureflux.formats.limits import MAX_DOCUMENT_BYTES, MAX_NESTING, MAX_YAML_VALUES

_Node = yaml.ScalarEvent | list["_Node"] | dict[str, "_Node"]

_TAG = "tag:yaml.org,2002:"
_TAGGED_TYPES = {"null": type(None), "bool": bool, "int": int, "float": float}
_NULLS = ("", "~", "null", "Null", "NULL")
_BOOLEANS = {"true": True, "false": False}
_OLD_BOOLEANS = {"yes": True, "on": True, "no": False, "off": False}
_INTEGER = re.compile(r"[-+]?(?:0|[1-9][0-9]{0,99})|0x[0-9a-fA-F]{1,100}|0o[0-7]{1,100}")
_FLOAT = re.compile(
    r"[-+]?(?=[0-9]*+[.eE])(?:(?:0|[1-9][0-9]*+)(?:\.[0-9]*+)?|\.[0-9]++)(?:[eE][-+]?[0-9]++)?"
)
_NOT_FINITE = re.compile(r"[-+]?\.(?:inf|Inf|INF)|\.(?:nan|NaN|NAN)")
_TOO_DEEP = f"nested deeper than the limit of {MAX_NESTING} levels"
_SLIPS = {
    "\xa0": "replace the non-breaking space (U+00A0) with a plain one",
    r"(?m)^```": "remove the ``` lines around the document",
    r"(?:^|\s)/[/*]\s": "begin a comment with '#'",
    r"(?m)^ *\t": "indent with spaces, not tabs",
}
"""What may be found on the line of a syntax error or just before it, and its fix."""
_ENVIRONMENTS = (("system", "environment"), ("attributes", "environment"))


def read(text: str) -> object:
    """The one document in a YAML text."""
    try:
        root = _Composer(yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))).document()
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, max(text.find(chr(error.character)), 0)) + 1
        raise FormatError(
            f"line {line}: remove the control character {shown(chr(error.character))}"
        ) from None
    return _construct(root, ("", "", ""))


class _Composer:
    """Makes a tree of the events. An alias shares its anchor's tree, but is charged for all of it."""

    def __init__(self, events: Iterator[Any]) -> None:
        self._events = events
        self._anchors: dict[str, tuple[_Node, int, int, int]] = {}
        self._values = 0
        self._characters = 0
        self._deepest = 0

    def document(self) -> _Node:
        root: _Node | None = None
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                node = self._node(next(self._events), 0)
                if isinstance(node, yaml.ScalarEvent) and not node.value:
                    continue
                if root is not None:
                    _refuse(event, "a second document begins here; put each in a file of its own")
                root = node
        if root is None:
            raise FormatError("the file is empty")
        return root

    def _node(self, event: Any, depth: int) -> _Node:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, depth)
        values, characters, deepest = self._values, self._characters, self._deepest
        self._deepest = depth
        node: _Node
        if isinstance(event, yaml.ScalarEvent):
            self._charge(event, 1, len(event.value), depth)
            node = event
        else:
            self._charge(event, 1, 0, depth + 1)
            if event.tag not in (None, "!", _TAG + "seq", _TAG + "map"):
                _refuse_tag(event)
            is_list = isinstance(event, yaml.SequenceStartEvent)
            node = self._sequence(depth + 1) if is_list else self._mapping(depth + 1)
        if event.anchor is not None:
            cost = self._values - values, self._characters - characters, self._deepest - depth
            self._anchors[event.anchor] = node, *cost
        self._deepest = max(self._deepest, deepest)
        return node

    def _alias(self, event: Any, depth: int) -> _Node:
        if event.anchor not in self._anchors:
            _refuse(event, f"the alias {shown(event.anchor)} must come after the whole value that it names")
        node, values, characters, height = self._anchors[event.anchor]
        self._charge(event, values, characters, depth + height)
        return node

    def _sequence(self, depth: int) -> list[_Node]:
        items = []
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            items.append(self._node(event, depth))
        return items

    def _mapping(self, depth: int) -> dict[str, _Node]:
        own: dict[str, _Node] = {}
        inherited: dict[str, _Node] = {}
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            key = self._node(event, depth)
            if not isinstance(key, yaml.ScalarEvent):
                _refuse(event, "a key must be text; put a value that begins with '{{' or '[' in quotes")
            value = self._node(next(self._events), depth)
            if key.value == "<<" and not key.style:
                for source in value if isinstance(value, list) else [value]:
                    if not isinstance(source, dict):
                        _refuse(event, "'<<' merges a mapping, or a list of mappings")
                    inherited.update({name: item for name, item in source.items() if name not in inherited})
            elif key.value in own:
                _refuse(event, f"the key {shown(key.value)} is given twice; remove one")
            else:
                own[key.value] = value
        return inherited | own

    def _charge(self, event: Any, values: int, characters: int, depth: int) -> None:
        self._values += values
        self._characters += characters
        self._deepest = max(self._deepest, depth)
        if depth > MAX_NESTING:
            _refuse(event, _TOO_DEEP)
        if self._values > MAX_YAML_VALUES:
            _refuse(
                event, f"with its aliases expanded, the file exceeds the limit of {MAX_YAML_VALUES} values"
            )
        if self._characters > MAX_DOCUMENT_BYTES:
            _refuse(
                event,
                f"with its aliases expanded, the file exceeds the limit of {MAX_DOCUMENT_BYTES >> 20} MiB",
            )


def _construct(node: _Node, keys: tuple[str, str, str]) -> object:
    """The data for a node, given the last three keys on the way to it. Aliases become copies."""
    if isinstance(node, dict):
        return {key: _construct(item, (keys[1], keys[2], key)) for key, item in node.items()}
    if isinstance(node, list):
        return [_construct(item, (keys[1], keys[2], "")) for item in node]
    if node.tag is not None:
        return _tagged(node)
    if node.style or (keys[:2] in _ENVIRONMENTS and node.value not in _NULLS):
        return node.value
    if keys[2] == "exclusive" and node.value.lower() in _OLD_BOOLEANS:
        return _OLD_BOOLEANS[node.value.lower()]
    return _unquoted(node.value)


def _unquoted(text: str) -> object:
    if text in _NULLS:
        return None
    if text.lower() in _BOOLEANS:
        return _BOOLEANS[text.lower()]
    if _INTEGER.fullmatch(text):
        return int(text, 0)
    if _NOT_FINITE.fullmatch(text):
        return float(text.replace(".", ""))
    return float(text) if _FLOAT.fullmatch(text) else text


def _tagged(event: Any) -> object:
    name = event.tag.removeprefix(_TAG)
    if name in ("!", "str"):
        return event.value
    if name not in _TAGGED_TYPES:
        _refuse_tag(event)
    value = _unquoted(event.value)
    if name == "float" and type(value) is int:
        return float(value)
    if type(value) is not _TAGGED_TYPES[name]:
        _refuse(event, f"{shown(event.value)} is not of the type !!{name}")
    return value


def _refuse_tag(event: Any) -> NoReturn:
    tag = shown(event.tag.replace(_TAG, "!!"))
    _refuse(event, f"the tag {tag} is not supported; remove it, or quote a value that begins with '!'")


def _refuse(event: Any, problem: str) -> NoReturn:
    raise FormatError(f"line {event.start_mark.line + 1}: {problem}")


def _syntax_error(error: Any, text: str) -> FormatError:
    mark, context = error.problem_mark, error.context_mark
    if "nesting depth" in error.problem:  # the scanner looks ahead, and may reach a limit of its own first
        return FormatError(f"line {mark.line + 1}: {_TOO_DEEP}")
    message = f"line {mark.line + 1}, column {mark.column + 1}: not valid YAML or JSON: {error.problem}"
    if context is not None and context.line != mark.line:
        message += f" ({error.context} from line {context.line + 1})"
    nearby = "\n".join(text.split("\n", mark.line + 1)[max(mark.line - 3, 0) : mark.line + 1])
    fixes = (fix for slip, fix in _SLIPS.items() if re.search(slip, nearby))
    return FormatError(f"{message}; {next(fixes, 'check the indentation, brackets and quotes')}")
