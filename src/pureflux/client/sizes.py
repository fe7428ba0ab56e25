"""The resources of a job that is described by counts of nodes, tasks, cores, GPUs and memory."""

from typing import Any, Final

import msgspec

from pureflux.formats.errors import FormatError
from pureflux.formats.jobspec import Jobspec

SLOT_LABEL: Final = "task"

Vertex = dict[str, Any]


class Size(msgspec.Struct, frozen=True, kw_only=True):
    """Each field stands for the option of its name, and is None if that was not given. Memory is in bytes."""

    nodes: int | None = None
    exclusive: bool = False
    mem: int | None = None

    ntasks: int | None = None
    cores_per_task: int | None = None
    gpus_per_task: int | None = None
    mem_per_task: int | None = None

    cores: int | None = None
    tasks_per_node: int | None = None
    tasks_per_core: int | None = None
    gpus_per_node: int | None = None

    def given(self) -> dict[str, Any]:
        fields = msgspec.structs.asdict(self)
        return {name: value for name, value in fields.items() if value is not None and value is not False}

    @property
    def per_task(self) -> bool:
        return {self.ntasks, self.cores_per_task, self.gpus_per_task, self.mem_per_task} != {None}

    @property
    def per_resource(self) -> bool:
        return {self.cores, self.tasks_per_node, self.tasks_per_core, self.gpus_per_node} != {None}


def option_name(field: str) -> str:
    return "--" + field.replace("_", "-")


def resources(size: Size, label: str = SLOT_LABEL) -> tuple[list[Vertex], dict[str, int]]:
    """Return the jobspec's `resources`, and the `count` of its task."""
    _check(size)
    nodes, task_count = size.nodes, {"per_slot": 1}
    if size.per_resource:
        slots, cores = (1, (size.cores or nodes) // nodes) if nodes else (size.cores or 1, 1)
    else:
        ntasks = size.ntasks or nodes or 1
        slots, cores = -(-ntasks // (nodes or 1)), size.cores_per_task or 1
        if nodes and ntasks % nodes:
            task_count = {"total": ntasks}

    contents = [_vertex("core", cores)]
    if gpus := size.gpus_per_task or size.gpus_per_node:
        contents.append(_vertex("gpu", gpus))
    if size.mem_per_task:
        contents.append(_memory(size.mem_per_task))
    slot = _vertex("slot", slots) | {"with": contents, "label": label}
    if not nodes and not size.mem:
        return [slot], task_count

    # Memory per node needs a number of nodes, so a job that names none gets one.
    node = _vertex("node", nodes or 1)
    if size.exclusive or (nodes and not size.ntasks and not size.cores):
        node["exclusive"] = True
    node["with"] = [slot, _memory(size.mem)] if size.mem else [slot]
    return [node], task_count


def per_resource_option(size: Size) -> dict[str, Any] | None:
    """The shell option `per-resource`, if the size needs one."""
    if size.tasks_per_node and size.tasks_per_core:
        raise FormatError("give --tasks-per-node or --tasks-per-core, not both")
    if size.tasks_per_node:
        return _vertex("node", size.tasks_per_node)
    return _vertex("core", size.tasks_per_core) if size.tasks_per_core else None


def overridden(jobspec: Jobspec, size: Size) -> Size:
    """The size of a jobspec, with the counts that `size` gives in place of its own."""
    own = _size_of(jobspec)
    if own is None:
        raise FormatError(
            f"{option_name(next(iter(size.given())))} can only resize a jobspec with one task, in one slot "
            "of cores and GPUs; edit the jobspec, or replace its resources with --resources-shape"
        )
    if size.per_resource:
        own = Size(nodes=own.nodes, exclusive=own.exclusive)
    elif size.nodes and own.nodes and own.ntasks and jobspec.tasks[0].per_slot:
        own = msgspec.structs.replace(own, ntasks=own.ntasks // own.nodes * size.nodes)
    elif size.nodes and own.ntasks:
        own = msgspec.structs.replace(own, ntasks=max(own.ntasks, size.nodes))
    return msgspec.structs.replace(own, **size.given())


def _size_of(jobspec: Jobspec) -> Size | None:
    """The size that would give this jobspec's resources, if there is one."""
    task, *other_tasks = jobspec.tasks
    vertices = [vertex for top in jobspec.resources for vertex in top.walk()]
    counts = {vertex.type: vertex.count.minimum for vertex in vertices}
    nesting = [(vertex.type, len(vertex.children)) for vertex in vertices]
    contents = [(kind, 0) for kind in counts if kind in ("core", "gpu")]
    plain_slot = [("slot", len(contents)), *contents]
    if (
        other_tasks
        or "core" not in counts
        or nesting not in (plain_slot, [("node", 1), *plain_slot])
        or any(not vertex.count.fixed or vertex.id is not None for vertex in vertices)
        or not (task.per_slot == 1 or task.total)
        or "per-resource" in jobspec.shell_options
    ):
        return None
    slots = counts.get("node", 1) * counts["slot"]
    return Size(
        nodes=counts.get("node"),
        exclusive="node" in counts and bool(vertices[0].exclusive),
        ntasks=task.total or slots,
        cores_per_task=counts["core"],
        gpus_per_task=counts.get("gpu"),
    )


def _check(size: Size) -> None:
    for field, value in size.given().items():
        least = 0 if field.startswith("gpus") else 1
        if value < least:
            raise FormatError(f"{option_name(field)} must be {least} or more, not {value}")
    if size.per_task and size.per_resource:
        raise FormatError(
            "per-resource options (--cores, --tasks-per-node, --tasks-per-core, --gpus-per-node) "
            "can't be used with per-task options (-n, -c, -g, --mem-per-task); use one kind"
        )
    if size.mem and size.mem_per_task:
        raise FormatError("give --mem or --mem-per-task, not both")
    if size.nodes:
        if size.ntasks and size.ntasks < size.nodes:
            raise FormatError(
                f"the node count ({size.nodes}) must not be greater than the task count ({size.ntasks})"
            )
        if size.cores and size.cores % size.nodes:
            raise FormatError(
                f"the number of cores ({size.cores}) must be a multiple of the node count ({size.nodes})"
            )
    elif size.exclusive:
        raise FormatError("--exclusive can only be set with a node count; add --nodes")
    elif size.gpus_per_node is not None:
        raise FormatError("--gpus-per-node requires --nodes")
    elif size.per_resource and not size.cores:
        raise FormatError("--tasks-per-node and --tasks-per-core require --nodes or --cores")


def _vertex(kind: str, count: int) -> Vertex:
    return {"type": kind, "count": count}


def _memory(nbytes: int) -> Vertex:
    """In the largest unit that is exact."""
    units = ("GB", 1 << 30), ("MB", 1 << 20), ("KB", 1 << 10), ("B", 1)
    unit, unit_bytes = next(pair for pair in units if nbytes % pair[1] == 0)
    return _vertex("memory", nbytes // unit_bytes) | {"unit": unit}
