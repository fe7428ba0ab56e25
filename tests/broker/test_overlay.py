"""Real brokers in a binary tree: 0 has 1 and 2, and 1 has 3 and 4."""

import errno
import os
import signal

import pytest
import zmq

from pureflux.protocol.broker import Published, Subscription
from pureflux.protocol.message import EVENT, NODEID_ANY, REQUEST, ROLE_LOCAL, UPSTREAM, Message
from pureflux.protocol.overlay import GroupName, Health, Members

TREE = ("-s5", "--test-hosts=n[0-4]", "-Stbon.topo=kary:2", "--test-exit-mode=leader", "-Slog-stderr-level=0")


@pytest.fixture
def tree(start):
    return start(*TREE)


def wait_online(instance, ranks):
    changes = instance.connect().stream("groups.get", GroupName("broker.online"), Members)
    assert Members(ranks) in changes


def health(instance, rank):
    found = instance.connect().call("overlay.health", None, Health, nodeid=rank)
    return found.status, [child.status for child in found.children]


def test_every_rank_reaches_every_other(tree):
    for source in range(5):
        client = tree.connect(source)
        for target in range(5):
            reply = client.call("broker.ping", {}, dict, nodeid=target)
            assert (reply["rank"], bool(reply["rolemask"] & ROLE_LOCAL)) == (target, source == target)
    assert tree.attribute("hostlist", 4) == "n[0-4]"
    assert health(tree, 0) == ("full", ["full", "full"])


def test_any_finds_the_nearest_service_and_upstream_the_next(tree):
    client = tree.connect(3)

    def answered_by(topic, flags, nodeid):
        client.send(Message(REQUEST, topic, None, flags, nodeid, matchtag=1 << 20))
        return client.receive(1 << 20).result(dict)["rank"]

    assert answered_by("broker.ping", 0, NODEID_ANY) == 3
    assert answered_by("broker.ping", UPSTREAM, 3) == 1
    assert answered_by("job-manager.ping", 0, NODEID_ANY) == 0
    for topic, nodeid, errnum in [
        ("nobody.ping", NODEID_ANY, errno.ENOSYS),
        ("broker.ping", 5, errno.EHOSTUNREACH),
    ]:
        assert client.receive(client.request(topic, nodeid=nodeid)).number == errnum


def test_events_from_all_ranks_arrive_everywhere_in_one_order(tree):
    clients = [tree.connect(rank) for rank in (0, 2, 3, 4)]
    for client in clients:
        client.perform("event.subscribe", Subscription("lab."))
    for index in range(50):
        for speaker, client in enumerate(clients):
            client.send(Message(EVENT, f"lab.{speaker}.{index}"))
    heard = [[client.receive() for _ in range(200)] for client in clients]
    assert all([event.topic for event in events] == [event.topic for event in heard[0]] for events in heard)
    assert [event.topic for event in heard[0] if event.topic.startswith("lab.3")] == [
        f"lab.3.{i}" for i in range(50)
    ]
    published = clients[3].call("event.publish", {"topic": "lab.last"}, Published)
    assert published.seq == clients[1].receive().number > heard[1][-1].number


def test_a_far_service_hears_that_its_caller_has_gone(tree):
    server, client = tree.connect(2), tree.connect(4)
    server.perform("service.add", {"service": "far"})
    client.request("far.wait", nodeid=2)
    request = server.receive()
    client.close()
    goodbye = server.receive()
    assert (goodbye.topic, goodbye.sender) == ("far.disconnect", request.sender)


@pytest.mark.parametrize("signum", [signal.SIGKILL, signal.SIGSTOP])
def test_losing_a_router_fails_what_went_through_it(start, signum):
    tree = start(*TREE, *(["-Stbon.tcp_user_timeout=3s"] if signum == signal.SIGSTOP else []))
    beyond, near = tree.connect(3), tree.connect(2)
    for name, server in (("beyond", beyond), ("near", near)):
        server.perform("service.add", {"service": name})
    outward, inward = near.request("beyond.wait", nodeid=3), beyond.request("near.wait", nodeid=2)
    assert (beyond.receive().topic, near.receive().topic) == ("beyond.wait", "near.wait")
    router = int(tree.attribute("broker.pid", 1))
    os.kill(router, signum)

    failure = near.receive(outward)
    assert (failure.number, "n1 (rank 1)" in failure.text) == (errno.EHOSTUNREACH, True)
    assert beyond.receive(inward).number == errno.EHOSTUNREACH
    assert near.receive().topic == "near.disconnect"
    wait_online(tree, "0,2")
    assert health(tree, 0) == ("degraded", ["lost", "full"])
    assert "lost n1 (rank 1)" in tree("dmesg")
    if signum == signal.SIGSTOP:
        os.kill(router, signal.SIGCONT)
    assert tree.stop() == 0


def test_a_broker_that_is_told_to_go_is_offline_and_not_lost(tree):
    os.kill(int(tree.attribute("broker.pid", 4)), signal.SIGTERM)
    wait_online(tree, "0-3")
    assert (health(tree, 0), health(tree, 1)) == (
        ("partial", ["partial", "full"]),
        ("partial", ["full", "offline"]),
    )


def test_by_default_a_test_instance_ends_with_any_of_its_brokers(start):
    instance = start("-s2", "--test-exit-timeout=0.01s", "-Slog-stderr-level=0")
    os.kill(int(instance.attribute("broker.pid", 1)), signal.SIGKILL)
    assert instance.process.wait() == 137


def test_a_peer_with_another_key_is_refused(flux, start):
    instance = start("-s2", "-Slog-stderr-level=0")
    log = instance.connect()
    follow = log.request("log.dmesg", {"follow": True, "nobacklog": True}, streaming=True)
    with zmq.Context() as context, context.socket(zmq.DEALER) as stranger:
        stranger.linger = 0
        stranger.curve_publickey, stranger.curve_secretkey = zmq.curve_keypair()
        stranger.curve_serverkey = zmq.curve_keypair()[0]
        stranger.connect(instance.attribute("tbon.endpoint"))
        assert "refused a peer" in log.receive(follow).text
    assert health(instance, 0) == ("full", ["full"])


def test_a_slow_reader_on_another_rank_holds_its_stream_back(tree):
    jobid = int(tree("job", "id", tree("submit", "--urgency=hold", "true")))
    line = b'{"timestamp":1,"name":"data","context":{"data":"' + b"x" * 100_000 + b'"}}\n'
    writer, reader, probe = tree.connect(), tree.connect(3), tree.connect(3)
    append = {"key": "output", "flags": 32, "dirent": {"type": "val", "data": line * 100}}
    for _ in range(8):
        writer.perform("kvs.commit", {"namespace": f"job-{jobid}", "ops": [append]})

    def resident_megabytes():
        with open(f"/proc/{tree.attribute('broker.pid', 3)}/statm") as statm:
            return int(statm.read().split()[1]) * os.sysconf("SC_PAGE_SIZE") >> 20

    before = resident_megabytes()
    watch = reader.request(
        "job-info.eventlog-watch", {"id": jobid, "path": "guest.output", "flags": 0}, streaming=True
    )
    reader.receive(watch)
    for _ in range(200):
        probe.perform("job-info.ping")
    assert resident_megabytes() - before < 40
    assert all(reader.receive(watch).number == 0 for _ in range(799))


def test_several_brokers_leave_nothing_behind(flux, tmp_path):
    (tmpdir := tmp_path / "tmp").mkdir()
    done = flux.run("start", "-s6", "-Stbon.topo=binomial", "exit 3", env={"TMPDIR": str(tmpdir)})
    assert (done.returncode, done.stderr, list(tmpdir.iterdir())) == (3, "", [])
