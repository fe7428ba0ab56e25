"""Payloads of the private service of a job's interactive terminal.

- `attach` is a streaming RPC. Its first response is empty, and each later one is bytes for the screen.
- `shown` says how many of those the client has dealt with, and gets no response.
- `type` has bytes from the keyboard, or none for their end. It is answered once the terminal has them.
- `resize` gets no response.
"""

from typing import Annotated

from msgspec import Meta, Struct


class Address(Struct, frozen=True):
    """It is under `terminal` in the context of the event shell.init."""

    service: str
    rank: int


class Shown(Struct, frozen=True):
    size: int


class Window(Struct, frozen=True):
    rows: Annotated[int, Meta(ge=0, le=0xFFFF)]
    columns: Annotated[int, Meta(ge=0, le=0xFFFF)]


def service_of(jobid: int) -> str:
    return f"terminal-{jobid}"
