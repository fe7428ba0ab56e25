"""Walks a subsystem of a resource graph with filters (RFC 4). docs/graph.md describes it."""

import math
from collections.abc import Callable, Iterable, Iterator
from operator import itemgetter

from pureflux.graph.pools import CONTAINMENT, Pool


class Accumulator:
    """Pools in descending order of score. Those with equal scores stay in the order that they came."""

    def __init__(self) -> None:
        self._entries: list[tuple[float, Pool]] = []

    def push(self, pool: Pool, score: float) -> None:
        if not isinstance(score, int | float) or math.isnan(score):
            raise TypeError(f"the score of {pool.name} must be a number, not {score!r}")
        self._entries.append((score, pool))

    def scored(self) -> list[tuple[float, Pool]]:
        self._entries.sort(key=itemgetter(0), reverse=True)
        return list(self._entries)

    def __iter__(self) -> Iterator[Pool]:
        return (pool for _, pool in self.scored())

    def __len__(self) -> int:
        return len(self._entries)


def walk(
    start: Pool | Iterable[Pool],
    subsystem: str = CONTAINMENT,
    *,
    prune: Callable[[Pool], object] | None = None,
    evaluate: Callable[[Pool], float | None] | None = None,
    upward: bool = False,
) -> Accumulator:
    """Visit each pool that can be reached from the start once, depth first.

    `prune` is called before a pool's children, which are skipped if it returns something true. `evaluate` is
    called after them, and may start other walks. A pool that it gives a score is put in the accumulator.
    """
    found = Accumulator()
    seen: set[Pool] = set()
    path: list[Pool] = []
    pending = [iter([start] if isinstance(start, Pool) else start)]
    while pending:
        if (pool := next(pending[-1], None)) is None:
            pending.pop()
            left = path.pop() if path else None
            if left and evaluate and (score := evaluate(left)) is not None:
                found.push(left, score)
        elif pool not in seen:
            seen.add(pool)
            path.append(pool)
            following = pool.parents if upward else pool.children
            pending.append(iter([] if prune and prune(pool) else following(subsystem)))
    return found
