"""The [placement] table: how the scheduler chooses among the places where a job fits."""

from typing import Final

from msgspec import Struct

PACK: Final = "pack"
SPREAD: Final = "spread"


class Placement(Struct, frozen=True):
    default: str = PACK
    #: A site's own, each as MODULE[:FUNCTION] or FILE.py[:FUNCTION].
    policies: dict[str, str] = {}

    def __post_init__(self) -> None:
        if taken := self.policies.keys() & {PACK, SPREAD}:
            raise ValueError(f"policies: {min(taken)} is built in; choose another name")
        if self.default not in self.names:
            raise ValueError(f"default: {self.unknown(self.default)}")

    @property
    def names(self) -> list[str]:
        return [PACK, SPREAD, *self.policies]

    def unknown(self, name: str) -> str:
        return f"there is no placement {name[:100]!r}; use one of {', '.join(self.names)}"
