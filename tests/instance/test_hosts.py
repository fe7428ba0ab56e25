"""Standing clusters on separate hosts, whose brokers are started one by one."""

import contextlib
import errno
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from separate_hosts import PORT, Hosts
from system_packages import require

from pureflux.protocol.overlay import Health

#: h0 has h1 and h2, and h2 has h3.
TREE = '{host = "h[0-3]"}, {host = "h3", parent = "h2"}'
PAIR = '{host = "h[0-1]"}'
SECRET = "the-result-is-forty-two"


@pytest.fixture
def hosts(flux):
    with tempfile.TemporaryDirectory() as sockets, contextlib.closing(Hosts(flux, sockets, 4)) as made:
        yield made


def start_all(hosts, table, count, *options, env=None):
    hosts.table(table)
    brokers = [hosts.start(f"h{rank}", *options, env=env) for rank in reversed(range(count))][::-1]
    brokers[0].wait_online(f"0-{count - 1}")
    return brokers


def assert_private(hosts, leader):
    """A secret that h0 sends to h1 cannot be read on the wire, where the same words sent by plain TCP can."""
    capture = ["tcpdump", "-i", "to-h1", "--immediate-mode", "-U", "-Z", "root", "-w", "-", "tcp"]
    tcpdump = hosts.popen("switch", *capture, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    assert b"listening" in tcpdump.stderr.readline()
    with leader.connect() as client:
        assert client.call("broker.ping", {"pad": SECRET * 1000}, dict, nodeid=1)["pad"] == SECRET * 1000
    assert hosts.popen("h1", "bash", "-c", f"echo plain-control >/dev/tcp/h0/{PORT}").wait() == 0
    seen = b""
    while b"plain-control" not in seen:
        seen += (more := tcpdump.stdout.read1())
        assert more
    assert len(seen) > 2 * 1000 * len(SECRET)
    assert (SECRET.encode() in seen, b"broker.ping" in seen) == (False, False)


def test_four_hosts_form_one_private_instance(hosts):
    leader, *followers = start_all(hosts, TREE, 4)
    assert followers[2].flux("getattr", "rank") == "3"
    assert followers[2].flux("getattr", "tbon.parent-endpoint") == f"tcp://h2:{PORT}"
    assert leader.flux("resource", "list", "-s", "free", "-no", "{nodelist}") == "h[0-3]"
    assert_private(hosts, leader)

    status, printed = hosts.start("h2").ending()
    assert status == 1
    assert f"h2 (rank 2) cannot listen on tcp://eth0:{PORT}: Address already in use" in printed

    followers[0].process.send_signal(signal.SIGINT)
    assert followers[0].ending() == (0, "")
    followers[2].flux("shutdown", "--background")
    assert [broker.ending()[0] for broker in (leader, *followers)] == [0, 0, 0, 0]


def test_only_the_cluster_s_own_brokers_are_admitted(hosts, flux):
    hosts.table(TREE)
    leader = hosts.start("h0")
    flux("keygen", "other.cert")
    status, printed = hosts.start("h1", "--conf=bootstrap.curve_cert=other.cert").ending()
    why = "the CURVE handshake failed; do both use the same certificate?"
    assert (status, printed) == (
        1,
        f"flux-start: h1 (rank 1) cannot join h0 (rank 0) at tcp://h0:8050: {why}\n",
    )
    leader.wait_log(f"refused a peer on h1 (192.0.2.11): {why}")

    knows_the_public_key = f"""
import zmq, zmq.auth
socket = zmq.Context().socket(zmq.DEALER)
socket.curve_publickey, socket.curve_secretkey = zmq.curve_keypair()
socket.curve_serverkey = zmq.auth.load_certificate("curve.cert")[0]
events = socket.get_monitor_socket(zmq.EVENT_HANDSHAKE_FAILED_AUTH | zmq.EVENT_HANDSHAKE_SUCCEEDED)
socket.connect("tcp://h0:{PORT}")
assert int.from_bytes(events.recv()[:2], "{sys.byteorder}") == zmq.EVENT_HANDSHAKE_FAILED_AUTH
"""
    assert hosts.popen("h2", sys.executable, "-c", knows_the_public_key).wait() == 0
    leader.wait_log("refused a peer on h2 (192.0.2.12): it is not a broker of this instance")

    hosts.table('{host = "h[0,3,2,1]"}, {host = "h1", parent = "h2"}')
    status, printed = hosts.start("h3").ending()
    assert (status, "the two disagree on the instance's hosts" in printed) == (1, True)
    leader.wait_log("refused h3 (rank 1)")


def test_brokers_join_over_ipv6(hosts):
    for rank in 0, 1:
        hosts.spaces[f"h{rank}"].sh(f"ip address add 2001:db8::1{rank}/64 dev eth0 nodad")
    hosts.table('{host = "h0", bind = "tcp://*:%p", connect = "tcp://[2001:db8::10]:%p"}, {host = "h1"}')
    assert "set bootstrap.enable_ipv6" in hosts.start("h1").ending()[1]
    leader, _ = (hosts.start(name, "--conf=bootstrap.enable_ipv6=true") for name in ("h0", "h1"))
    leader.wait_online("0-1")


def test_a_wait_for_another_host_ends_and_names_it(hosts):
    hosts.table(TREE)
    hosts.cut_off("h2")
    leader, follower = (
        hosts.start("h0", "-Sbroker.quorum-timeout=1s"),
        hosts.start("h3", "-Stbon.connect_timeout=1s"),
    )
    assert leader.ending() == (1, "flux-start: no broker on h[1-3] has joined in 1s\n")
    status, printed = follower.ending()
    assert status == 1
    assert f"h3 (rank 3) cannot join h2 (rank 2) at tcp://h2:{PORT}: after 1s" in printed
    assert "no broker answers there" in printed

    status, printed = hosts.start("h1", "--conf=bootstrap.default_connect=tcp://%h.invalid:%p").ending()
    assert status == 1
    assert f"cannot join h0 (rank 0) at tcp://h0.invalid:{PORT}: h0.invalid does not resolve" in printed


def test_a_partition_takes_a_subtree_down_until_it_is_restarted(hosts):
    leader, _, router, leaf = start_all(hosts, TREE, 4, "-Stbon.tcp_user_timeout=4s")
    with leader.connect() as near, leaf.connect() as far:
        near.perform("service.add", {"service": "near"})
        far.perform("service.add", {"service": "far"})
        outward, inward = near.request("far.wait", nodeid=3), far.request("near.wait", nodeid=0)
        assert (far.receive().topic, near.receive().topic) == ("far.wait", "near.wait")
        hosts.cut_off("h2")
        failure = near.receive(outward)
        assert (failure.number, "lost h2 (rank 2)" in failure.text) == (errno.EHOSTUNREACH, True)
        assert far.receive(inward).number == errno.EHOSTUNREACH
        assert [child.status for child in near.call("overlay.health", None, Health).children] == [
            "full",
            "lost",
        ]
    assert leader.flux("resource", "list", "-s", "down", "-no", "{nodelist}") == "h[2-3]"
    for broker, parent in (router, "h0 (rank 0)"), (leaf, "h2 (rank 2)"):
        status, printed = broker.ending()
        assert (status, f"lost its parent, {parent}" in printed) == (1, True)

    hosts.reconnect("h2")
    hosts.start("h3"), hosts.start("h2")
    leader.wait_online("0-3")


ALLREDUCE = """
from mpi4py import MPI
world = MPI.COMM_WORLD
total, names = world.allreduce(world.rank + 1), world.gather(MPI.Get_processor_name())
if world.rank == 0:
    print(total, *names)
"""


def test_mpi_spans_the_hosts_and_a_lost_host_fails_only_its_own_jobs(hosts):
    leader, victim, *_ = start_all(hosts, TREE, 4)
    assert leader.flux("run", "-N4", sys.executable, "-c", ALLREDUCE) == "10 h0 h1 h2 h3"

    script = "until test -e done; do sleep 0.1; done"
    doomed, spared = (
        leader.flux("submit", "-N1", f"--requires=host:{h}", "sh", "-c", script) for h in ("h1", "h3")
    )
    for jobid in doomed, spared:
        leader.flux("job", "wait-event", "-p", "exec", jobid, "shell.start")
    victim.process.kill()
    assert "h1" in leader.flux.refused("job", "attach", doomed)
    assert leader.flux("resource", "list", "-s", "down", "-no", "{nodelist}") == "h1"
    (leader.flux.folder / "done").touch()
    leader.flux("job", "attach", spared)

    hosts.start("h1")
    assert sorted(leader.flux("run", "-N4", "hostname").split()) == ["h0", "h1", "h2", "h3"]


def test_the_leader_is_restarted_with_its_jobs(hosts):
    leader, follower = start_all(hosts, PAIR, 2, "-Sstatedir=state")
    jobid = follower.flux("submit", "--urgency=hold", "echo", "kept")
    leader.process.kill()
    status, printed = follower.ending()
    assert (status, "h1 (rank 1) lost its parent, h0 (rank 0)" in printed) == (1, True)

    leader, follower = start_all(hosts, PAIR, 2, "-Sstatedir=state")
    follower.flux("job", "urgency", jobid, "default")
    assert follower.flux("job", "attach", jobid) == "kept"
    leader.process.terminate()
    assert (leader.ending(), follower.ending()) == ((0, ""), (0, ""))


KERBEROS = """
[libdefaults]
default_realm = FLUX.TEST
dns_lookup_kdc = false
[kdcdefaults]
kdc_listen = 127.0.0.1:88
kdc_tcp_listen = 127.0.0.1:88
[realms]
FLUX.TEST = {{
    kdc = 127.0.0.1:88
    database_name = {folder}/principals
    key_stash_file = {folder}/stash
}}
"""


def test_gssapi_admits_one_principal_and_encrypts(hosts, tmp_path):
    (tmp_path / "debian").mkdir()
    (tmp_path / "debian/zmq").symlink_to(system_zmq := Path("/usr/lib/python3/dist-packages/zmq"))
    (tmp_path / "krb5.conf").write_text(KERBEROS.format(folder=tmp_path))
    kerberos = dict.fromkeys(("KRB5_CONFIG", "KRB5_KDC_PROFILE"), str(tmp_path / "krb5.conf"))
    kerberos |= {
        "PYTHONPATH": str(tmp_path / "debian"),
        "KRB5RCACHEDIR": str(tmp_path),
        "KRB5CCNAME": "MEMORY:",
    }
    probe = [sys.executable, "-c", "import zmq; assert zmq.has('gssapi')"]
    require(
        system_zmq.exists() and hosts.popen("h0", *probe, env=kerberos).wait() == 0,
        "Debian's python3-zmq, for this version of Python",
    )
    require(shutil.which("krb5kdc") and shutil.which("kadmin.local"), "krb5-kdc and krb5-admin-server")

    def identity(name):
        return kerberos | dict.fromkeys(("KRB5_KTNAME", "KRB5_CLIENT_KTNAME"), f"{tmp_path}/{name}.keytab")

    setup = "kdb5_util create -s -P master; for name in flux other; do kadmin.local addprinc -randkey $name;"
    setup += " kadmin.local ktadd -k $name.keytab $name; done"
    assert hosts.popen("h0", "sh", "-ec", setup, env=kerberos).wait() == 0
    for name in "h0", "h1", "h2":
        kdc = hosts.popen(name, "krb5kdc", "-n", env=kerberos, stderr=subprocess.PIPE)
        assert b"starting" in kdc.stderr.readline()

    options = "-Stbon.security=gssapi", "-Stbon.gssapi_principal=flux@FLUX.TEST"
    leader, _ = start_all(hosts, PAIR, 2, *options, env=identity("flux"))
    assert_private(hosts, leader)

    status, printed = hosts.start("h1", *options, "-Stbon.connect_timeout=2s", env=identity("other")).ending()
    assert (status, "do both have the key of flux@FLUX.TEST" in printed) == (1, True)

    another_principal = f"""
import zmq
socket = zmq.Context().socket(zmq.DEALER)
socket.linger = 0
socket.gssapi_service_principal_nametype = 2
socket.gssapi_service_principal = b"flux@FLUX.TEST"
events = socket.get_monitor_socket(zmq.EVENT_DISCONNECTED)
socket.connect("tcp://h0:{PORT}")
socket.send(b"anyone there?")
assert [ready for ready, _ in zmq.zmq_poll([(socket, zmq.POLLIN), (events, zmq.POLLIN)])] == [events]
"""
    assert hosts.popen("h2", sys.executable, "-c", another_principal, env=identity("other")).wait() == 0
    leader.wait_log("refused a peer on h2 (192.0.2.12): it is not a broker of this instance")
