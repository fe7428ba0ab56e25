import pytest

from pureflux.formats.errors import FormatError
from pureflux.graph import hwloc

GB = 1 << 30
HEAD = '<?xml version="1.0" encoding="UTF-8"?>\n<!DOCTYPE topology SYSTEM "hwloc2.dtd">\n'


def item(kind, *inside, **attributes):
    pairs = "".join(f' {name}="{value}"' for name, value in attributes.items())
    return f'<object type="{kind}"{pairs}>{"".join(inside)}</object>'


def machine(*inside):
    return f"{HEAD}<topology>{item('Machine', *inside, cpuset='0x0000000f,0x0000000f')}</topology>".encode()


def cores(word):
    return [item("Core", item("PU"), item("PU"), cpuset=word.format(bits)) for bits in ("3", "c")]


def card(*names):
    return item("Bridge", item("PCIDev", *(item("OSDev", name=name) for name in names)))


LOW, HIGH = "0x0000000{}", "0x0000000{},0x0"
VERSION_2 = machine(
    item("Package", item("NUMANode", local_memory=GB), *cores(LOW), card("eth0"), cpuset=LOW.format("f")),
    item(
        "Package",
        item("NUMANode", local_memory=2 * GB),
        item("L3Cache", *cores(HIGH)),
        card("cuda0", "nvml0", "opencl0d0"),
        cpuset=HIGH.format("f"),
    ),
    card("rsmi0"),
    card("card0"),
)
VERSION_1 = machine(
    item("NUMANode", item("Socket", *cores(LOW)), local_memory=GB, cpuset=LOW.format("f")),
    item("NUMANode", item("Socket", *cores(HIGH)), card("cuda0"), local_memory=2 * GB, cpuset="0x0000000f,"),
    card("opencl0d1"),
)


@pytest.mark.parametrize("data", [VERSION_1, VERSION_2, b"\xef\xbb\xbf" + VERSION_2.replace(b"\n", b"\r\n")])
def test_memory_and_gpus_go_under_their_sockets(data):
    two_cores, gpu = {"type": "core", "count": 2}, {"type": "gpu", "count": 1}
    assert hwloc.shape(data) == [
        {"type": "socket", "count": 1, "with": [two_cores, {"type": "memory", "count": 1024, "unit": "MB"}]},
        {
            "type": "socket",
            "count": 1,
            "with": [two_cores, gpu, {"type": "memory", "count": 2048, "unit": "MB"}],
        },
        gpu,
    ]


def test_threads_count_as_cores_if_there_are_none():
    assert hwloc.shape(machine(item("PU"), item("PU"))) == [{"type": "core", "count": 2}]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b'<!DOCTYPE topology [<!ENTITY a "aa">]><topology>&a;</topology>', "entities"),
        (b"<topology>" + b"<object>" * 5000, "nested deeper"),
        (b"<html/>", "expected hwloc's <topology>"),
        (b'<?xml version="1.0" encoding="odd"?><topology/>', "not XML"),
        (VERSION_2[:-30], "not XML"),
        (b"", "not XML"),
        (machine(), "no cores"),
        (machine(item("Machine")), "several machines"),
        (machine(item("Core", cpuset="3")), "line 3: '3' is not a cpuset"),
        (machine(item("NUMANode", local_memory="-1")), "local_memory"),
    ],
    ids=range(10),
)
def test_bad_files(data, message):
    with pytest.raises(FormatError, match=message):
        hwloc.shape(data)


def test_a_file_describes_a_cluster_or_each_fake_node(flux, tmp_path):
    (tmp_path / "node.xml").write_bytes(VERSION_2)
    counts = ["flux", "resource", "list", "-s", "free", "-no", "{nnodes} {ncores} {ngpus}"]
    assert flux("start", "--cluster=node.xml", *counts) == "1 4 2"
    fake = ["--conf=fake-resources.nnodes=3", "--conf=fake-resources.hwloc-xml-path=node.xml"]
    assert flux("start", *fake, *counts) == "3 12 6"
