"""What the subcommands of `flux config` share: dotted keys, and the names of types."""

from typing import Any, Final

from pureflux.cli.parsing import Parser
from pureflux.protocol.connection import Connection

Table = dict[str, Any]

TYPES: Final = {
    "string": str,
    "integer": int,
    "real": float,
    "boolean": bool,
    "object": dict,
    "array": list,
    "fsd": str,
}


def config_parser(command: str, description: str) -> Parser:
    return Parser(f"flux config {command}", description, usage_status=1)


def fetch(connection: Connection) -> Table:
    return connection.call("config.get", None, Table)


def find(table: Table, steps: list[str]) -> Any:
    """None if the key is not set."""
    value: Any = table
    for step in steps:
        value = value.get(step) if isinstance(value, dict) else None
    return value
