"""Names the units of a channel that keep a request from fitting."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Final

from pureflux.graph.channels import Unit
from pureflux.sched.budget import Budget
from pureflux.sched.channelled import Meter
from pureflux.sched.errors import Undecided, show
from pureflux.sched.nodes import Fitter
from pureflux.sched.placer import Placer
from pureflux.sched.request import Request
from pureflux.sched.shortage import quantity
from pureflux.sched.usage import Usage
from pureflux.sched.wants import Kind, Want

_MOST_NAMED: Final = 4


def explain(request: Request, usage: Usage, allowed: int) -> str | None:
    """Given that a request does not fit on these nodes, say why if a channel is the cause."""
    return next(_reasons(request, usage, allowed), None) if request.channelled else None


def names(units: Sequence[Unit]) -> str:
    named = ", ".join(show(unit.name) for unit in units[:_MOST_NAMED])
    return f"{named} and {len(units) - _MOST_NAMED} more" if len(units) > _MOST_NAMED else named


def _reasons(request: Request, usage: Usage, allowed: int) -> Iterator[str]:
    form, meter, graph = request.least, Meter(usage), usage.graph

    def limit(units: Sequence[Unit], amount: int) -> str:
        more = any(meter.free(unit) < unit.size for unit in units)
        return f"can carry only {quantity(request, units[0].type, amount)}{' more' * more}"

    for kind in request.channelled:
        if kind in graph.outside.pools:
            continue
        if _is_asked_outside(form, kind):
            example = f"node/[slot/core;{show(kind)}=1]"
            yield f"{show(kind)} flows to nodes; ask for it below a node, as in {example}"
        cut = meter.bottleneck(kind, allowed)
        if cut and (free := sum(map(meter.free, cut))) < form.content[kind]:
            together = " together" * (len(cut) > 1)
            needed = quantity(request, kind, form.content[kind])
            yield f"needs {needed}, but {names(cut)}{together} {limit(cut, free)}"
        each = max(
            (w.content.get(kind, 0) for w in form.walk() if w.kind in (Kind.NODE, Kind.SEAT)), default=0
        )
        paths = [[unit for unit in path if unit.type == kind] for path, _ in graph.channels.paths(allowed)]
        narrowest = list(dict.fromkeys(min(path, key=meter.free) for path in paths if path))
        if narrowest and all(paths) and (most := max(map(meter.free, narrowest))) < each:
            apiece = " each" * (len(narrowest) > 1)
            needed = quantity(request, kind, each)
            yield f"needs {needed} on one node, but {names(narrowest)}{apiece} {limit(narrowest, most)}"
    with contextlib.suppress(Undecided):
        match = Placer(graph, Fitter()).ignoring_channels(request, form, usage, allowed, Budget())
        if match and (overloaded := (tried := Meter.of(match, usage)).overloaded()):
            unit = max(overloaded, key=lambda unit: unit.nodes.bit_count())
            yield (
                f"needs {quantity(request, unit.type, tried.charged[unit])} through {show(unit.name)}, "
                f"which {limit([unit], meter.free(unit))}, and no other nodes will do"
            )


def _is_asked_outside(want: Want, kind: str) -> bool:
    return any(
        child.type == kind or (not child.inner and _is_asked_outside(child, kind)) for child in want.children
    )
