"""ssh:// URIs, through a stand-in for ssh that runs the remote shell here."""

import subprocess

import pytest

from pureflux.protocol.connection import Connection

STAND_IN = """#!/bin/sh
echo "$*" >>"$0.log"
[ "$1" = -p ] && shift 2
[ "$1" = down ] && { echo "ssh: connect to host down: No route to host" >&2; exit 255; }
[ "$1" = chatty ] && echo Welcome
shift
exec sh -c "$*"
"""


@pytest.fixture
def remote(instance):
    """The instance, as its commands see it from another host."""
    (ssh := instance.folder / "ssh").write_text(STAND_IN)
    ssh.chmod(0o700)
    instance.env |= {"FLUX_SSH": str(ssh), "FLUX_URI": instance.uri.replace("local://", "ssh://me@far:2222")}
    return instance


def logins(remote):
    return (remote.folder / "ssh.log").read_text().splitlines()


def test_commands_work_over_ssh_and_failures_name_their_cause(remote):
    assert remote("run", "cat", input="x" * 300_000) == "x" * 300_000
    assert logins(remote)[0].startswith("-p 2222 me@far ")

    def failure(uri):
        return remote.refused("getattr", "size", env={"FLUX_URI": uri})

    assert failure("ssh://down/tmp/s").endswith(
        "ssh://down/tmp/s: ssh: connect to host down: No route to host"
    )
    assert "the login on chatty prints text" in failure("ssh://chatty/nowhere")
    assert "/a b;touch made/$(touch made): No such file" in failure("ssh://far/a b;touch made/$(touch made)")
    assert not (remote.folder / "made").exists()
    count = len(logins(remote))
    for uri in "ssh://-oBatchMode=yes/s", "ssh://-l@far/s", "ssh://a b/s", "ssh://far":
        assert "is not of the form" in failure(uri)
    assert len(logins(remote)) == count


def test_a_proxy_shares_one_login(remote):
    script = "flux run echo one & flux run echo one; wait; echo $FLUX_PROXY_REMOTE; exit 7"
    done = remote.run("proxy", remote.env["FLUX_URI"], script)
    assert (done.returncode, done.stdout.split()) == (7, ["one", "one", "me@far:2222"])
    assert len(logins(remote)) == 1


def test_a_proxy_carries_events_and_hangs_up_when_the_instance_ends(remote):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with remote.popen("proxy", remote.env["FLUX_URI"], "echo $FLUX_URI; exec sleep 300", **pipes) as proxy:
        with Connection(proxy.stdout.readline().strip()) as client:
            client.perform("event.subscribe", {"topic": "news"})
            remote("event", "pub", "news.flash")
            assert client.receive(timeout=60).topic == "news.flash"
        remote.stop()
        assert proxy.wait(60) == 129
        assert "lost the connection to ssh://me@far" in proxy.stderr.read()
