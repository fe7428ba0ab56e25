"""What the matcher found for a request."""

from msgspec import Struct

from pureflux.graph.tree import Tree
from pureflux.sched.errors import Refusal
from pureflux.sched.nodes import Fit
from pureflux.sched.request import Request
from pureflux.sched.search import Choice
from pureflux.sched.usage import Allocation, Hold
from pureflux.sched.wants import Want


class Grant(Struct, frozen=True):
    """What a job gets of each of some equal nodes."""

    nodes: int
    tree: Tree
    hold: Hold
    #: None for nodes that are held only because a vertex above them is.
    fit: Fit | None


class Match(Struct, frozen=True):
    request: Request
    #: The request, with the counts that were reached.
    form: Want
    grants: list[Grant]
    outside: Hold | None = None
    #: The choices made outside nodes, if there was any to make.
    choices: Choice | None = None
    #: Why the job may not have it after all.
    fault: Refusal | None = None

    def allocation(self) -> Allocation:
        return Allocation(tuple([(grant.nodes, grant.hold) for grant in self.grants]), self.outside)
