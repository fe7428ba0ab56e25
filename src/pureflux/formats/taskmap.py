"""Task maps (RFC 34): on which of a job's nodes each task runs."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any

import msgspec

from pureflux.formats import idset, values
from pureflux.formats.errors import FormatError, shown
from pureflux.formats.limits import MAX_DIGITS, MAX_HOSTS, MAX_TASKS

Block = tuple[int, int, int, int]
"""(nodeid, nnodes, ppn, repeat): `ppn` tasks on each of `nnodes` nodes from `nodeid` on, `repeat` times."""

_NUMBER = rf"([0-9]{{1,{MAX_DIGITS}}})"
_PMI_BLOCK = rf",\({_NUMBER},{_NUMBER},{_NUMBER}\)"


class TaskMap:
    """An immutable task map. One with no blocks says that the mapping is unknown."""

    __slots__ = ("blocks", "nnodes", "total")

    def __init__(self, blocks: Iterable[Sequence[int]] = ()) -> None:
        self.blocks = tuple([_read_block(block, index) for index, block in enumerate(blocks)])
        self.nnodes = max([nodeid + nnodes for nodeid, nnodes, _, _ in self.blocks], default=0)
        self.total = sum([nnodes * ppn * repeat for _, nnodes, ppn, repeat in self.blocks])
        if self.nnodes > MAX_HOSTS or self.total > MAX_TASKS:
            raise FormatError(f"a task map holds at most {MAX_TASKS} tasks on {MAX_HOSTS} nodes")

    @classmethod
    def from_nodeids(cls, nodeids: Iterable[int]) -> "TaskMap":
        """The map that puts each task rank on the node given for it."""
        return cls(_compacted((nodeid, len(list(tasks))) for nodeid, tasks in groupby(nodeids)))

    @classmethod
    def from_document(cls, document: object) -> "TaskMap":
        """Read a list of blocks, or the object that wraps one."""
        if isinstance(document, dict):
            values.require_keys(document, ("taskmap",), ("version", "map"))
            values.whole(document["version"], ("taskmap", "version"), 1, 1)
            document = document["map"]
        return cls(values.sequence(document, ("taskmap",)))

    @classmethod
    def decode(cls, text: str) -> "TaskMap":
        """Read a map in any form: JSON, wrapped, PMI or raw."""
        text = text.strip()
        if text.startswith("("):
            return cls(_from_pmi(text))
        if re.match(r"\{|\[\s*(?:\[|\]$)", text):
            return cls.from_document(values.decode_json(text, "the task map"))
        return cls(_from_raw(text))

    def encode(self) -> str:
        """The JSON list of blocks."""
        return msgspec.json.encode(self.blocks).decode()

    def to_document(self) -> dict[str, Any]:
        """The wrapped form."""
        return {"version": 1, "map": [list(block) for block in self.blocks]}

    def to_pmi(self) -> str:
        """The value of PMI_process_mapping (RFC 13)."""
        blocks = "".join(
            f",({nodeid},{nnodes},{ppn})" * repeat for nodeid, nnodes, ppn, repeat in self.blocks
        )
        return f"(vector{blocks})" if blocks else ""

    def to_raw(self) -> str:
        """Each node's tasks as an idset, with semicolons between."""
        runs: list[list[range]] = [[] for _ in range(self.nnodes)]
        first = 0
        for nodeid, ntasks in self._stretches():
            runs[nodeid].append(range(first, first + ntasks))
            first += ntasks
        return ";".join(map(idset.encode_ranges, runs))

    def nodeids(self) -> list[int]:
        """The node of each task, in order of rank."""
        nodeids = []
        for first, nnodes, ppn, repeat in self.blocks:
            nodeids += [nodeid for nodeid in range(first, first + nnodes) for _ in range(ppn)] * repeat
        return nodeids

    def nodeid(self, task: int) -> int:
        """The node on which a task runs."""
        offset = task
        for first, nnodes, ppn, repeat in self.blocks:
            if 0 <= offset < nnodes * ppn * repeat:
                return first + offset // ppn % nnodes
            offset -= nnodes * ppn * repeat
        raise FormatError(f"there is no task {task}: the job has {self.total}, numbered from 0")

    def tasks(self, nodeid: int) -> int:
        """The mask of the tasks that run on a node."""
        if not 0 <= nodeid < self.nnodes:
            raise FormatError(f"there is no node {nodeid}: the job has {self.nnodes}, numbered from 0")
        runs = []
        offset = 0
        for first, nnodes, ppn, repeat in self.blocks:
            end = offset + nnodes * ppn * repeat
            if first <= nodeid < first + nnodes:
                starts = range(offset + (nodeid - first) * ppn, end, nnodes * ppn)
                runs += [range(start, start + ppn) for start in starts]
            offset = end
        return idset.from_ranges(runs)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TaskMap) and self.blocks == other.blocks

    def __hash__(self) -> int:
        return hash(self.blocks)

    def __repr__(self) -> str:
        return f"TaskMap({self.encode()})"

    def _stretches(self) -> Iterator[tuple[int, int]]:
        for first, nnodes, ppn, repeat in self.blocks:
            for _ in range(repeat):
                for nodeid in range(first, first + nnodes):
                    yield nodeid, ppn


def _read_block(block: object, index: int) -> Block:
    match block:
        case [int(nodeid), int(nnodes), int(ppn), int(repeat)] if (
            nodeid >= 0 and min(nnodes, ppn, repeat) >= 1 and bool not in map(type, block)
        ):
            return nodeid, nnodes, ppn, repeat
    raise FormatError(f"taskmap[{index}]: a block is [nodeid, nnodes, ppn, repeat], the last three 1 or more")


def _compacted(stretches: Iterable[tuple[int, int]]) -> list[Block]:
    """Blocks for stretches of consecutive tasks, each given as (nodeid, number of tasks)."""
    rows: list[tuple[int, int, int]] = []
    for nodeid, same_node in groupby(stretches, key=lambda stretch: stretch[0]):
        ppn = sum(ntasks for _, ntasks in same_node)
        if rows and rows[-1][0] + rows[-1][1] == nodeid and rows[-1][2] == ppn:
            rows[-1] = rows[-1][0], rows[-1][1] + 1, ppn
        else:
            rows.append((nodeid, 1, ppn))
    return _repeated(rows)


def _repeated(rows: list[tuple[int, int, int]]) -> list[Block]:
    return [(*row, len(list(repeats))) for row, repeats in groupby(rows)]


def _from_pmi(text: str) -> list[Block]:
    compact = "".join(text.split())
    if not re.fullmatch(rf"\(vector(?:{_PMI_BLOCK})*\)", compact):
        raise FormatError(f"invalid task map {shown(text)}: PMI's form is (vector,(nodeid,nnodes,ppn),...)")
    return _repeated([(int(a), int(b), int(c)) for a, b, c in re.findall(_PMI_BLOCK, compact)])


def _from_raw(text: str) -> list[Block]:
    try:
        runs = sorted(
            (run.start, run.stop, nodeid)
            for nodeid, tasks in enumerate(text.split(";"))
            for run in idset.decode_ranges(tasks)
        )
    except FormatError as error:
        raise FormatError(f"invalid task map {shown(text)}: {error}") from None
    expected = 0
    for start, stop, _ in runs:
        if start != expected:
            problem = (
                f"task {expected} is on no node" if start > expected else f"task {start} is on two nodes"
            )
            raise FormatError(f"invalid task map {shown(text)}: {problem}")
        expected = stop
    return _compacted((nodeid, stop - start) for start, stop, nodeid in runs)
