"""Decides when the scheduler works, so that the loop keeps answering and estimates cost little."""

import asyncio
import time
from collections.abc import Callable
from typing import Final, Protocol

_SECONDS_PER_TURN: Final = 0.02
#: After a turn longer than this, which a hard match causes, the loop gets as long for other work.
_LONG_TURN_SECONDS: Final = 0.05
#: Between two refreshes lies at least this long, and at least so many times what the first one took.
REFRESH_SECONDS: Final = 0.1
REFRESH_SPACING: Final = 10
#: A refresh that has worked for this long is left for the next one to finish.
_LONGEST_REFRESH_SECONDS: Final = 0.5
#: How long after a planned start the plan is looked at again, if nothing has happened.
_LATE_SECONDS: Final = 0.5


class Turn(Protocol):
    def __call__(self, deadline: float, *, thorough: bool) -> bool:
        """Work on a pass until the monotonic clock reaches the deadline. Return whether it was finished."""


class Pacing:
    """A refresh is a thorough pass, and then `publish`, which returns the seconds until a job is due.

    `soon` calls back once the messages in hand have been delivered.
    """

    def __init__(
        self, turn: Turn, publish: Callable[[], float | None], soon: Callable[[Callable[[], None]], None]
    ) -> None:
        self._soon = soon
        self.last_turn = time.monotonic()
        self._turn = turn
        self._publish = publish
        self._loop = asyncio.get_running_loop()
        self._turn_is_coming = False
        self._next_refresh: asyncio.Handle | None = None
        self._due: asyncio.Handle | None = None
        self._rest = 0.0
        self._no_refresh_before = 0.0
        #: How long the refresh in progress has worked.
        self._refreshing: float | None = None
        self._closed = False

    def wake(self) -> None:
        """Something has changed that may let a job start."""
        if not self._turn_is_coming:
            self._turn_is_coming = True
            if self._rest:
                self._loop.call_later(self._rest, self._work)
            else:
                self._soon(self._work)
        if not self._next_refresh:
            self.refresh_soon()

    def refresh_soon(self) -> None:
        if not self._next_refresh:
            delay = self._no_refresh_before - time.monotonic()
            self._next_refresh = self._loop.call_later(delay, self._begin_refresh)

    def close(self) -> None:
        self._closed = True
        for handle in (self._next_refresh, self._due):
            if handle:
                handle.cancel()

    def _begin_refresh(self) -> None:
        self._refreshing = 0.0
        self.wake()

    def _work(self) -> None:
        self._turn_is_coming = False
        if self._closed:
            return
        self.last_turn = began = time.monotonic()
        finished = self._turn(began + _SECONDS_PER_TURN, thorough=self._refreshing is not None)
        if self._closed:
            return
        spent = time.monotonic() - began
        self._rest = spent if spent > _LONG_TURN_SECONDS else 0.0
        if self._refreshing is not None:
            self._refreshing += spent
            if finished or self._refreshing > _LONGEST_REFRESH_SECONDS:
                self._end_refresh(self._refreshing)
        if not finished:
            self.wake()

    def _end_refresh(self, spent: float) -> None:
        self._refreshing = self._next_refresh = None
        self._no_refresh_before = time.monotonic() + max(REFRESH_SECONDS, REFRESH_SPACING * spent)
        if self._due:
            self._due.cancel()
        if (seconds := self._publish()) is not None:
            self._due = self._loop.call_later(max(seconds, 0) + _LATE_SECONDS, self.wake)
