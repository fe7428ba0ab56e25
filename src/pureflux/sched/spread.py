"""Ways to divide a number of equal instances among places."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator

from msgspec import Struct

from pureflux.formats import idset
from pureflux.sched.budget import Budget, largest


class Bin(Struct, frozen=True, gc=False):
    """Places that can each take up to `capacity` instances. Bins with equal keys are interchangeable."""

    key: Hashable
    places: int
    capacity: int
    #: Whether the places are nodes, and not vertices of the tree being searched.
    on_nodes: bool = False


#: Some places of a bin, and how many instances each of them takes.
Share = tuple[Bin, int, int]


def pack(total: int, bins: Iterable[Bin]) -> list[Share] | None:
    """Fill each place in turn, reading no more bins than that takes."""
    shares: list[Share] = []
    for bin in bins:
        places = bin.places
        full, rest = divmod(total, bin.capacity)
        if full >= (available := places.bit_count()):
            shares.append((bin, places, bin.capacity))
            total -= available * bin.capacity
            if total:
                continue
            return shares
        if full:
            shares.append((bin, filled := idset.lowest(places, full), bin.capacity))
            places ^= filled
        if rest:
            shares.append((bin, idset.lowest(places, 1), rest))
        return shares
    return None


def spreads(total: int, bins: Iterator[Bin], budget: Budget) -> Iterator[list[Share]]:
    """Every division, up to swaps of interchangeable places: packed, then even, then the rest."""
    read: list[Bin] = []

    def reading() -> Iterator[Bin]:
        for bin in bins:
            read.append(bin)
            yield bin

    if (packed := pack(total, reading())) is None:
        return
    yield packed
    merged: dict[Hashable, Bin] = {}
    for bin in (*read, *bins):
        earlier = merged[bin.key].places if bin.key in merged else 0
        merged[bin.key] = Bin(bin.key, earlier | bin.places, bin.capacity, bin.on_nodes)
    every = list(merged.values())
    even = level(total, every)
    tried = [_pattern(packed), _pattern(even)]
    if tried[0] != tried[1]:
        yield even
    for shares in _enumerate(total, every, budget):
        if _pattern(shares) not in tried:
            yield shares


def _pattern(shares: list[Share]) -> Counter[Hashable]:
    pattern: Counter[Hashable] = Counter()
    for bin, places, each in shares:
        pattern[bin.key, each] += places.bit_count()
    return pattern


def level(total: int, bins: list[Bin]) -> list[Share]:
    """The most even division. Earlier places get what is left over."""

    def filled_to(height: int) -> int:
        return sum(bin.places.bit_count() * min(bin.capacity, height) for bin in bins)

    height = largest(0, max(bin.capacity for bin in bins), lambda height: filled_to(height) <= total)
    extra = total - filled_to(height)
    shares: list[Share] = []
    for bin in bins:
        higher = min(extra, bin.places.bit_count()) if bin.capacity > height else 0
        extra -= higher
        raised = idset.lowest(bin.places, higher)
        shares += [(bin, raised, height + 1), (bin, bin.places ^ raised, min(bin.capacity, height))]
    return [share for share in shares if share[1] and share[2]]


def _enumerate(total: int, bins: list[Bin], budget: Budget) -> Iterator[list[Share]]:
    """For each bin and each load, largest first, choose how many places take just that load."""
    room_after = [0] * len(bins)
    for index in range(len(bins) - 1, 0, -1):
        room_after[index - 1] = room_after[index] + bins[index].places.bit_count() * bins[index].capacity
    shares: list[Share] = []
    pending = [(0, bins[0].places, min(bins[0].capacity, total), total, total, 0)]
    while pending:
        budget.spend(0.25)
        index, places, load, most, left, chosen = pending.pop()
        del shares[chosen:]
        available = places.bit_count()
        taking = min(most, available, left // load)
        if left - taking * load > (available - taking) * (load - 1) + room_after[index]:
            continue
        if taking:
            pending.append((index, places, load, taking - 1, left, chosen))
            shares.append((bins[index], taken := idset.lowest(places, taking), load))
            places ^= taken
            left -= taking * load
        if not left:
            budget.spend(len(shares) / 8)
            yield list(shares)
        elif places and load > 1:
            pending.append((index, places, min(load - 1, left), left, left, len(shares)))
        else:
            following = bins[index + 1]
            pending.append(
                (index + 1, following.places, min(following.capacity, left), left, left, len(shares))
            )
