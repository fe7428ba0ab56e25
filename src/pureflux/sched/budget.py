"""Bounds a search by counting steps, so that it needs no clock."""

from collections.abc import Callable
from typing import Final

from pureflux.sched.errors import Undecided

STEPS: Final = 20_000


class Budget:
    def __init__(self, steps: float = STEPS) -> None:
        self.steps = steps
        #: How many more dead ends the search may back out of.
        self.dead_ends: float = steps

    def spend(self, steps: float = 1) -> None:
        self.steps -= steps
        if self.steps < 0:
            raise Undecided

    def back_out(self) -> None:
        self.dead_ends -= 1
        if self.dead_ends < 0:
            raise Undecided


def largest(low: int, high: int, holds: Callable[[int], object]) -> int:
    """The largest number up to `high` that passes a test, given that `low` and all between them do.

    `high` is tried first, since a bound is usually tight.
    """
    probe = high
    while low < high:
        if holds(probe):
            low = probe
        else:
            high = probe - 1
        probe = (low + high + 1) // 2
    return low
