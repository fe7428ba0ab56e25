"""Reads the configuration from files and options. A mistake is named with its file and its key."""

import json
import re
import types
import typing
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from pureflux.formats import values
from pureflux.formats.errors import FormatError
from pureflux.instance.config import Config

Table = dict[str, Any]

_PLACED_ERROR = re.compile(r"(.*) - at `\$\.(.*)`", re.DOTALL)


class Loaded(Struct, frozen=True):
    config: Config
    #: What was written, without the defaults.
    table: Table


class Sources(Struct, frozen=True):
    #: A file, or a folder whose *.toml are read in order.
    path: str | None = None
    #: The values of `flux start --conf`, which are applied afterwards.
    updates: tuple[str, ...] = ()

    def load(self) -> Loaded:
        files = []
        if self.path:
            path = Path(self.path)
            files = sorted(path.glob("*.toml")) if path.is_dir() else [path]
        return combine([*map(_read, files), *map(parse_update, self.updates)])


def combine(parts: list[tuple[str, Table]]) -> Loaded:
    """Merge and check tables, each with the name of its source. Later ones win."""
    table: Table = {}
    for source, part in parts:
        try:
            values.check_json(part)
            _check_keys(part, Config, ())
        except FormatError as error:
            raise FormatError(f"{source}: {error}") from None
        table = _merged(table, part)
    try:
        return Loaded(msgspec.convert(table, Config), table)
    except msgspec.ValidationError as error:
        problem, key = match.groups() if (match := _PLACED_ERROR.fullmatch(str(error))) else (str(error), "")
        raise FormatError(": ".join(filter(None, (_source_of(key, parts), key, problem)))) from None


def parse_update(update: str) -> tuple[str, Table]:
    """One value of --conf: KEY=VALUE, a file, or JSON or TOML text."""
    if "\n" in update or update.startswith("{"):
        return _parse(update, "--conf", as_json=update.lstrip().startswith("{"))
    if "=" not in update:
        return _read(Path(update))
    key, _, text = update.partition("=")
    try:
        value: Any = text if key.endswith("timeout") else json.loads(text)
    except (ValueError, RecursionError):
        value = text
    for name in reversed(key.split(".")):
        value = {name: value}
    return "--conf", value


def _read(file: Path) -> tuple[str, Table]:
    return _parse(file.read_text("utf-8-sig", errors="replace"), str(file), as_json=file.suffix == ".json")


def _parse(text: str, source: str, *, as_json: bool) -> tuple[str, Table]:
    import tomllib

    try:
        return source, values.mapping(json.loads(text) if as_json else tomllib.loads(text), ())
    except (ValueError, RecursionError) as error:
        raise FormatError(f"{source}: {error}") from None


def _check_keys(value: object, kind: Any, path: values.Path) -> None:
    """Refuse an unknown key at any depth. Values of the wrong type are left for the conversion to refuse."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Annotated, typing.Union, types.UnionType):
        for choice in arguments:
            _check_keys(value, choice, path)
    elif origin in (list, tuple) and isinstance(value, list):
        for index, item in enumerate(value):
            _check_keys(item, arguments[0], (*path, index))
    elif origin is dict and isinstance(value, dict):
        for key, item in value.items():
            _check_keys(item, arguments[1], (*path, key))
    elif isinstance(kind, type) and issubclass(kind, Struct) and isinstance(value, dict):
        fields = {field.encode_name: field.type for field in msgspec.structs.fields(kind)}
        values.allow_keys(value, path, fields)
        for key, item in value.items():
            _check_keys(item, fields[key], (*path, key))


def _merged(old: Table, new: Table) -> Table:
    both = {
        key: _merged(old[key], item) for key, item in new.items() if type(item) is type(old.get(key)) is dict
    }
    return old | new | both


def _source_of(key: str, parts: list[tuple[str, Table]]) -> str:
    """The last source that sets the key, or comes closest to it. In a key, [...] stands for any name."""

    def depth(value: object, steps: list[str]) -> int:
        if not steps or not isinstance(value, dict):
            return 0
        names = value if steps[0] == "*" else value.keys() & {steps[0]}
        return max((1 + depth(value[name], steps[1:]) for name in names), default=0)

    steps = re.sub(r"\[\d+\].*", "", key).replace("[...]", ".*").split(".")
    return max(reversed(parts), key=lambda part: depth(part[1], steps))[0]
