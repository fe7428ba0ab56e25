"""flux resource"""

import json

import pytest

from pureflux.cli import resource
from pureflux.cli.parsing import CommandError
from pureflux.formats.errors import FormatError
from pureflux.formats.resource_set import Group, ResourceSet
from pureflux.protocol.message import RESPONSE, Message

CLUSTER = ResourceSet(
    [Group(0b0011, 0b1111), Group(0b1100, 0b1111, 0b11)],
    ["n0", "n1", "n2", "n3"],
    properties={"debug": 0b0001, "ssd": 0b1000, "batch": 0b1100},
)
BUSY = ResourceSet([Group(0b0100, 0b1, 0b1)], ["n2"], properties={"batch": 0b0100})


class Broker:
    """One with a rank down, a rank partly in use, and whatever queues a test gives it."""

    def __init__(self):
        self.queues = {}
        self.drain = {}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    def call(self, topic, payload, reply):
        usage = {"all": CLUSTER, "allocated": BUSY, "down": CLUSTER.restrict(0b0010)}
        replies = {
            "resource.sched-status": usage,
            "resource.status": {"R": CLUSTER, "online": "0,2-3", "drain": self.drain},
            "sched.resource-amounts": {"amounts": []},
            "config.get": {"queues": self.queues},
        }
        return Message(RESPONSE, topic, replies[topic]).decode(reply)


@pytest.fixture
def broker(monkeypatch, tmp_path):
    broker = Broker()
    for command in ("list", "info", "R", "node_table"):
        monkeypatch.setattr(f"pureflux.cli.resource.{command}.Connection", lambda: broker)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.delenv("FLUX_RESOURCE_LIST_FORMAT_DEFAULT", raising=False)
    return broker


@pytest.fixture
def lines(broker, capsys):
    def run(*arguments):
        assert resource.main(list(arguments)) == 0
        return capsys.readouterr().out.splitlines()

    return run


def test_the_default_list_has_a_line_for_each_state_and_set_of_properties(lines):
    assert lines("list") == [
        "     STATE PROPERTIES NNODES NCORES NGPUS NODELIST",
        "      free debug           1      4     0 n0",
        "      free batch           1      3     1 n2",
        "      free batch,ssd       1      4     2 n3",
        " allocated batch           1      1     1 n2",
        "      down                 1      4     0 n1",
    ]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["{nnodes} {ncores}"], ["4 16"]),
        (["{state} {ranks}", "-s", "down,up,up"], ["down 1", "up 0,2-3"]),
        (["sort:ncores {state} {ncores}"], ["allocated 1", "down 4", "free 11"]),
        (["{rlist}", "-s", "allocated"], ["rank2/core0,gpu0"]),
        (["{state} {ngpus}", "-i", "n[0,3],absent"], ["free 2"]),
        (["{state} {nnodes}", "-i", "3-99999999999", "--no-skip-empty"], ["free 1", "allocated 0", "down 0"]),
        (["{state}", "-i", "9"], []),
    ],
)
def test_lines_merge_when_the_format_cannot_tell_them_apart(lines, arguments, expected):
    assert lines("list", "-no", *arguments) == expected


def test_queues_are_shown_and_chosen(lines, broker):
    broker.queues = {"debug": {"requires": ["debug"]}, "batch": {"requires": ["batch"]}, "any": {}}
    listing = ("list", "-s", "all", "-no", "{queue}:{propertiesx}:{ranks}")
    assert lines(*listing) == ["debug,any::0", "any::1", "batch,any::2", "batch,any:ssd:3"]
    assert lines(*listing, "-q", "batch") == ["batch::2", "batch:ssd:3"]
    assert lines("info", "-q", "batch,debug") == ["3 Nodes, 12 Cores, 4 GPUs"]


def test_info_and_r_join_the_states(lines):
    assert lines("info") == ["4 Nodes, 16 Cores, 4 GPUs"]
    assert lines("info", "-s", "free,allocated") == ["3 Nodes, 12 Cores, 4 GPUs"]
    assert ResourceSet.decode(*lines("R")) == CLUSTER
    assert ResourceSet.decode(*lines("R", "-s", "allocated")) == BUSY


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-s idle", "state 'idle'"),
        ("-q gpu", "no such queue"),
        ("-i n[", "--include"),
        ("-o {ncore}", "ncores"),
    ],
)
def test_mistakes(lines, arguments, message):
    with pytest.raises((CommandError, FormatError), match=message):
        lines("list", *arguments.split())


def test_the_list_follows_a_real_job(start):
    flux = start("--cluster=node=2/[core=4;gpu]")
    assert flux("resource", "info") == "2 Nodes, 8 Cores, 2 GPUs"
    job = flux("submit", "--wait-event=start", "-c3", "-g1", "sleep", "300")
    assert flux("resource", "list", "-no", "{state} {ncores} {ngpus}") == "free 5 1\nallocated 3 1\ndown 0 0"
    flux("cancel", job)
    flux("job", "wait-event", job, "clean")
    assert flux("resource", "list", "--skip-empty", "-no", "{state} {nodelist}") == "free node[0-1]"
    assert json.loads(flux("resource", "R"))["execution"]["nodelist"] == ["node[0-1]"]


def test_r_of_the_whole_instance_starts_its_twin(start, tmp_path):
    original = start("--cluster=node=2/[socket=2/core=2;memory=8{unit:GB}]")
    (tmp_path / "cluster.json").write_text(original("resource", "R"))
    twin = start("--cluster=cluster.json")
    assert twin("run", "--mem=8G", "echo", "fits") == "fits"
    assert "memory" in twin.refused("run", "--mem=9G", "true")


def test_status_tells_draining_from_drained_and_marks_what_is_offline(broker, lines):
    broker.drain = {"1-3": {"timestamp": 1.5, "reason": "fan"}}
    assert lines("status") == [
        "       STATE UP NNODES NODELIST",
        "       avail  ✔      1 n0",
        "    draining  ✔      1 n2",
        "     drained  ✔      1 n3",
        "    drained*  ✗      1 n1",
    ]
    assert lines("status", "-no", "{nnodes}") == ["4"]
    assert lines("status", "-s", "offline", "--skip-empty", "-no", "{statex} {ranks}") == ["drained 1"]
    assert lines("status", "-s", "allocated,exclude", "-no", "{state} {nnodes}") == [
        "exclude 0",
        "allocated 1",
    ]
    assert lines("drain", "-no", "{timestamp} {reason} {nodelist}") == ["1.5 fan n[1-3]"]
    assert lines("drain", "-i", "n3", "-no", "{state} {ranks}") == ["drained 3"]


def test_a_hidden_queue_is_shown_only_when_asked_for(broker, lines, tmp_path):
    broker.queues = {"all": {}, "batch": {"requires": ["batch"]}}
    (tmp_path / "flux").mkdir()
    (tmp_path / "flux/flux-resource.toml").write_text('[list]\nhidden-queues = ["all"]')
    assert lines("list", "-s", "all", "-no", "{ranks}:{queue}") == ["0-1:", "2-3:batch"]
    assert lines("list", "-s", "all", "-q", "all", "-no", "{ranks}:{queue}") == ["0-3:all"]
