"""The instance's configuration, under flux-core's TOML keys."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from pureflux.formats import duration, values
from pureflux.formats.errors import FormatError


class FakeResources(Struct, frozen=True, rename="kebab"):
    nnodes: Annotated[int, Meta(ge=1)]
    cores_per_node: Annotated[int, Meta(ge=1)] = 64
    gpus_per_node: Annotated[int, Meta(ge=0)] = 0
    host_prefix: Annotated[str, Meta(pattern=r"^[A-Za-z0-9._-]+\Z")] = "fake"


class Exec(Struct, frozen=True, rename="kebab"):
    kill_timeout: str = "5s"

    def __post_init__(self) -> None:
        duration.decode(self.kill_timeout)


class Config(Struct, frozen=True, rename="kebab"):
    fake_resources: FakeResources | None = None
    exec: Exec = Exec()


def load(path: str | None, updates: Iterable[str]) -> Config:
    """Read a file, or a folder's *.toml in order, and then each of `flux start --conf`'s values."""
    table: dict[str, Any] = {}
    if path:
        for file in sorted(Path(path).glob("*.toml")) if Path(path).is_dir() else [Path(path)]:
            _merge(table, _read(file))
    for update in updates:
        _merge(table, _checked(_parse_update(update), "--conf"))
    try:
        return msgspec.convert(table, Config)
    except msgspec.ValidationError as error:
        raise FormatError(f"configuration: {str(error).replace('`$.', '`')}") from None


def _read(file: Path) -> dict[str, Any]:
    text = file.read_text("utf-8-sig", errors="replace")
    return _checked(_parse(text, str(file), as_json=file.suffix == ".json"), str(file))


def _parse_update(update: str) -> dict[str, Any]:
    if "\n" in update or update.startswith("{"):
        return _parse(update, "--conf", as_json=update.lstrip().startswith("{"))
    if "=" not in update:
        return _read(Path(update))
    key, _, text = update.partition("=")
    try:
        value: Any = json.loads(text)
    except (ValueError, RecursionError):
        value = text
    for name in reversed(key.split(".")):
        value = {name: value}
    return dict(value)


def _parse(text: str, source: str, *, as_json: bool) -> dict[str, Any]:
    import tomllib

    try:
        return values.mapping(json.loads(text) if as_json else tomllib.loads(text), ())
    except (ValueError, RecursionError) as error:
        raise FormatError(f"{source}: {error}") from None


def _checked(table: dict[str, Any], source: str) -> dict[str, Any]:
    """Name an unknown key while its source is still known."""
    sections = {"fake-resources": FakeResources, "exec": Exec}
    try:
        values.allow_keys(table, (), sections)
        for name, section in table.items():
            values.allow_keys(
                values.mapping(section, (name,)), (name,), sections[name].__struct_encode_fields__
            )
    except FormatError as error:
        raise FormatError(f"{source}: {error}") from None
    return table


def _merge(table: dict[str, Any], update: dict[str, Any]) -> None:
    for name, section in update.items():
        table.setdefault(name, {}).update(section)
