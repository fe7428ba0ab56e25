"""flux overlay, uptime, event, logger and shutdown."""

import os
import re
import signal
import subprocess

from pureflux.protocol.broker import Publication, Subscription
from pureflux.protocol.message import PRIVATE


def test_the_tree_is_shown_whole_then_with_a_silent_broker_then_cut(start):
    flux = start("-s5", "--test-hosts=n[0-4]", "-Stbon.topo=kary:2", "--test-exit-mode=leader")
    whole = ["0 n0: full", "├─ 1 n1: full", "│  ├─ 3 n3: full", "│  └─ 4 n4: full", "└─ 2 n2: full"]
    assert flux("overlay", "status", "-t0").split("\n") == whole
    assert re.fullmatch(
        r"2 n2: full for [\d.]+m?s \([\d.]+ ms\)", flux("overlay", "status", "-t0", "-vv", "-r2")
    )
    assert (flux("overlay", "lookup", "1,3-4"), flux("overlay", "lookup", "n[2-3]")) == ("n[1,3-4]", "2-3")
    assert flux("overlay", "parentof", "4") == "1"
    assert "no parent" in flux.refused("overlay", "parentof", "0")
    assert "'n9' not found" in flux.refused("overlay", "lookup", "n9")

    silent = int(flux.attribute("broker.pid", 2))
    os.kill(silent, signal.SIGSTOP)
    try:
        assert flux("overlay", "status").split("\n")[-1] == "└─ 2 n2: unknown no answer: timed out"
    finally:
        os.kill(silent, signal.SIGCONT)

    flux("overlay", "disconnect", "n1")
    assert "not a connected child" in flux.refused("overlay", "disconnect", "1")
    assert flux("overlay", "status", "-t0", "--wait=degraded", "--summary") == "degraded"
    cut = ["0 n0: degraded", "1 n1: lost administrative disconnect", "3 n3: lost", "4 n4: lost"]
    assert flux("overlay", "status", "-t0", "--down", "--no-pretty").split("\n") == cut
    assert flux("overlay", "errors", "-t0") == "n1: administrative disconnect\nn[3-4]: lost parent"
    assert "has not become full" in flux.refused("overlay", "status", "--wait=full", "-t0.1")

    flux("resource", "drain", "2")
    flux("queue", "stop")
    pattern = (
        r"[\d:]{8} run [\d.]+\w+,  owner \S+,  depth 0,  size 5,  1 drained,  3 offline\n  scheduler stopped"
    )
    assert re.fullmatch(pattern, flux("uptime"))


def test_events_and_log_messages(start):
    flux = start("-s2")
    follower = {"FLUX_URI": flux.attribute("local-uri", 1)}
    client = flux.connect()
    client.perform("event.subscribe", Subscription("a."))
    printed = flux("event", "pub", "-s", "-l", "-p", "a.b", '{"n":', "-1}", env=follower)
    event = client.receive(timeout=30)
    assert (printed, event.payload, event.flags) == (f"seq={event.number}", b'{"n": -1}\0', PRIVATE)
    flux("event", "pub", "--raw", "a.c", "bytes")
    assert client.receive(timeout=30).payload == b"bytes"

    with flux.popen("event", "sub", "-c1", "b", env=follower, stdout=subprocess.PIPE) as subscriber:
        while subscriber.poll() is None:
            client.perform("event.publish", Publication("c"))
            flux("event", "pub", "b.c", "{}")
        assert subscriber.stdout.read() == b"b.c\t{}\n"

    flux("logger", "two", "words")
    flux("logger", "-s", "debug", "-n", "app", input="one\ntwo\n")
    logged = [line.split(" ", 1)[1] for line in flux("dmesg").split("\n")[-3:]]
    assert logged == ["logger.notice[0]: two words", "app.debug[0]: one", "app.debug[0]: two"]


def test_shutdown_returns_once_the_instance_is_gone(start):
    flux = start("-s2")
    rundir = flux.attribute("rundir")
    flux("shutdown", flux.uri, env={"FLUX_URI": ""})
    assert flux.process.poll() == 128 + signal.SIGHUP
    assert not os.path.exists(rundir)

    flux = start("-s2")
    flux("shutdown", env={"FLUX_URI": flux.attribute("local-uri", 1)})
    assert flux.process.wait(30) == 128 + signal.SIGHUP
