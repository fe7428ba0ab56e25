import pytest

from pureflux.client import sizes
from pureflux.client.draft import Draft
from pureflux.client.sizes import Size
from pureflux.formats import shape
from pureflux.formats.errors import FormatError

GB = 1 << 30
ONE_EACH = {"per_slot": 1}


def as_shape(vertices):
    def text(vertex):
        extra = "!" * vertex.get("exclusive", False) + vertex.get("unit", "")
        below = f"/{as_shape(vertex['with'])}" if "with" in vertex else ""
        return f"{vertex['type']}={vertex['count']}{extra}{below}"

    return text(vertices[0]) if len(vertices) == 1 else f"[{';'.join(map(text, vertices))}]"


def jobspec_of(size):
    draft = Draft.of_command(["true"])
    draft.set_size(size)
    return draft.finish()


@pytest.mark.parametrize(
    ("size", "expected", "count"),
    [
        (Size(), "slot=1/core=1", ONE_EACH),
        (Size(ntasks=4, cores_per_task=2, gpus_per_task=1), "slot=4/[core=2;gpu=1]", ONE_EACH),
        (Size(gpus_per_task=0), "slot=1/core=1", ONE_EACH),
        (Size(nodes=2), "node=2!/slot=1/core=1", ONE_EACH),
        (Size(nodes=2, ntasks=6), "node=2/slot=3/core=1", ONE_EACH),
        (Size(nodes=2, ntasks=5, exclusive=True), "node=2!/slot=3/core=1", {"total": 5}),
        (Size(cores=4), "slot=4/core=1", ONE_EACH),
        (Size(nodes=2, cores=4, gpus_per_node=2), "node=2/slot=1/[core=2;gpu=2]", ONE_EACH),
        (Size(nodes=2, tasks_per_node=3), "node=2!/slot=1/core=1", ONE_EACH),
        (Size(nodes=2, ntasks=4, mem=8 * GB), "node=2/[slot=2/core=1;memory=8GB]", ONE_EACH),
        (Size(ntasks=4, mem=GB + GB // 2), "node=1/[slot=4/core=1;memory=1536MB]", ONE_EACH),
        (Size(ntasks=4, mem_per_task=1000), "slot=4/[core=1;memory=1000B]", ONE_EACH),
    ],
)
def test_resources(size, expected, count):
    resources, task_count = sizes.resources(size)
    assert (as_shape(resources), task_count) == (expected, count)


@pytest.mark.parametrize(
    ("size", "message"),
    [
        (Size(ntasks=0), "--ntasks must be 1 or more"),
        (Size(gpus_per_task=-1), "--gpus-per-task must be 0 or more"),
        (Size(mem=0), "--mem must be 1 or more"),
        (Size(nodes=3, ntasks=2), r"node count \(3\) must not be greater"),
        (Size(nodes=2, cores=5), "multiple of the node count"),
        (Size(exclusive=True), "add --nodes"),
        (Size(gpus_per_node=1), "requires --nodes"),
        (Size(tasks_per_core=2), "require --nodes or --cores"),
        (Size(nodes=1, ntasks=1, tasks_per_node=1), "per-resource options"),
        (Size(mem=GB, mem_per_task=GB), "not both"),
    ],
)
def test_sizes_that_make_no_sense(size, message):
    with pytest.raises(FormatError, match=message):
        sizes.resources(size)


@pytest.mark.parametrize(
    ("own", "given", "expected"),
    [
        (Size(ntasks=2, cores_per_task=3), Size(ntasks=8), "slot=8/core=3"),
        (Size(ntasks=2, gpus_per_task=1), Size(gpus_per_task=0), "slot=2/core=1"),
        (Size(nodes=2, ntasks=4), Size(nodes=3), "node=3/slot=2/core=1"),
        (Size(nodes=2), Size(cores_per_task=4), "node=2!/slot=1/core=4"),
        (Size(ntasks=4), Size(nodes=2), "node=2/slot=2/core=1"),
        (Size(nodes=2, ntasks=4), Size(mem=GB), "node=2/[slot=2/core=1;memory=1GB]"),
        (Size(nodes=2, ntasks=4), Size(cores=8), "node=2/slot=1/core=4"),
    ],
)
def test_a_size_overrides_only_what_it_names(own, given, expected):
    assert as_shape(sizes.resources(sizes.overridden(jobspec_of(own), given))[0]) == expected


@pytest.mark.parametrize("text", ["slot=2/node", "slot=1+/core", "node/socket/slot/core", "slot/[core;fpga]"])
def test_other_resources_cannot_be_resized(text):
    draft = Draft.of_command(["true"])
    draft.set_resources(shape.parse(text))
    with pytest.raises(FormatError, match="--ntasks can only resize"):
        sizes.overridden(draft.finish(), Size(ntasks=2))


def test_the_command_runs_in_each_innermost_slot():
    draft = Draft.of_command(["true"])
    draft.set_resources(shape.parse("[slot{outer}/slot=2{a}/core;slot{b}/gpu]"))
    assert sorted(task.slot for task in draft.finish().tasks) == ["a", "b"]
