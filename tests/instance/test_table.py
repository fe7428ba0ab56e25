"""The [bootstrap] table and its certificate, on one machine."""

import os
import re
import socket
import subprocess

import pytest
import zmq
import zmq.auth

from pureflux.broker.overlay import PROTOCOL_VERSION
from pureflux.broker.topology import Topology
from pureflux.formats import certificate
from pureflux.formats.errors import FormatError
from pureflux.instance.bootstrap.table import Table, read_certificate
from pureflux.instance.config_sources import combine
from pureflux.protocol import framing
from pureflux.protocol.message import REQUEST, Message


@pytest.fixture
def cert(tmp_path):
    """One that ZeroMQ's own library wrote."""
    zmq.auth.create_certificates(tmp_path, "lab", {"name": "lab"})
    (path := tmp_path / "lab.key_secret").chmod(0o600)
    return path


def table(cert, hosts, topo=None, **keys):
    defaults = {"default_port": 8050, "default_bind": "tcp://en0:%p", "default_connect": "tcp://e%h:%p"}
    section = {"curve_cert": str(cert), **defaults, "hosts": hosts, **keys}
    config = combine([("test", {"bootstrap": section, "tbon": {"topo": topo}})]).config
    return Table(config.bootstrap, config.tbon)


def test_later_entries_refine_earlier_ones(cert):
    hosts = [
        {"host": "head", "bind": "tcp://*:9001", "connect": "tcp://10.0.0.1:9001"},
        {"host": "n[01-04]"},
        {"host": "n[03-04]", "parent": "n02"},
        {"host": "n02,head", "bind": "tcp://ib0:%p"},
    ]
    found = table(cert, hosts)
    assert [found.rank_of(host) for host in ("head", "n01", "n04")] == [0, 1, 4]
    assert [found.topology.parent(rank) for rank in range(5)] == [None, 0, 0, 2, 2]
    assert found.endpoints == {
        0: ("tcp://ib0:8050", "tcp://10.0.0.1:9001"),
        2: ("tcp://ib0:8050", "tcp://en02:8050"),
    }
    assert table(cert, [{"host": "n[0-6]"}], "kary:2").topology.children(2) == [5, 6]
    with pytest.raises(
        FormatError, match=re.escape("this host, n1, is not in bootstrap.hosts (head,n[01-04])")
    ):
        found.rank_of("n1")


@pytest.mark.parametrize(
    ("entries", "keys", "problem"),
    [
        ([{"host": "n2", "parent": "m1"}], {}, "the parent of n2, m1, is not one of the hosts"),
        ([{"host": "n1", "parent": "n2"}, {"host": "n2", "parent": "n1"}], {}, "of n[1-2] form a cycle"),
        ([{"host": "n3", "parent": "n3"}], {}, "the parents of n3 form a cycle"),
        ([{"host": "n0", "parent": "n1"}], {}, "n0 is listed first"),
        ([{"host": "n2", "parent": "n1"}], {"topo": "binomial"}, "n2 has a parent, but tbon.topo"),
        ([], {"default_bind": None}, "n0 has children but no bind endpoint"),
        ([], {"default_connect": None}, "n0 has children but no connect endpoint"),
        ([], {"default_port": None}, "of n0 uses %p, but default_port is not set"),
        ([{"host": "n0", "connect": "n0:8050"}], {}, "of n0 must be tcp://ADDRESS:PORT"),
        ([{"host": "n0", "bind": "tcp://*:99999"}], {}, "of n0 must be tcp://ADDRESS:PORT"),
        ([{"host": "n[4-"}], {}, "bootstrap.hosts[1].host"),
        ([{"host": "n[0-99999999]"}], {}, "bootstrap.hosts[1].host"),
        ([{"host": "n1", "parnet": "n0"}], {}, "parnet"),
        ([], {"curve_cert": None}, "flux keygen"),
    ],
)
def test_a_bad_table_names_the_host_and_the_cause(cert, entries, keys, problem):
    with pytest.raises(FormatError, match=re.escape(problem)):
        table(cert, [{"host": "n[0-3]"}, *entries], **keys)


def test_keygen_writes_a_private_file_that_zeromq_reads(flux, tmp_path):
    (path := tmp_path / "curve.cert").touch(0o644)
    flux("keygen", "--name=lab", "--meta=room=12,rack=b", "--meta", "old", path)
    assert path.stat().st_mode & 0o777 == 0o600
    assert zmq.auth.load_certificate(path)[0].decode() == read_certificate(str(path)).identity
    metadata = certificate.decode(path.read_bytes()).metadata
    assert [metadata[key] for key in ("name", "room", "rack", "old")] == ["lab", "12", "b", ""]
    assert flux.refused("keygen", "no/curve.cert") == "flux-keygen: no/curve.cert: No such file or directory"
    assert os.listdir(tmp_path) == ["curve.cert"]


def test_a_certificate_that_is_exposed_or_damaged_is_refused(cert, tmp_path, monkeypatch):
    def refused(problem, path=cert):
        with pytest.raises((OSError, FormatError), match=problem):
            read_certificate(str(path))

    good = certificate.decode(cert.read_bytes())
    for mode in 0o640, 0o604, 0o620:
        cert.chmod(mode)
        refused(f"run `chmod 600 {cert}`")
    cert.chmod(0o400)
    assert read_certificate(str(cert)).identity == good.public_key
    with monkeypatch.context() as someone_else:
        someone_else.setattr(os, "getuid", lambda: cert.stat().st_uid + 1)
        refused("belongs to another user")
    cert.chmod(0o600)
    for secret, problem in (
        (zmq.curve_keypair()[1].decode(), "do not belong together"),
        ("#" * 40, "not a key"),
    ):
        cert.write_bytes(certificate.encode(certificate.Certificate(good.public_key, secret)))
        refused(f"is damaged: .*{problem}; .*flux keygen")
    refused("No such file.*flux keygen", tmp_path / "absent")
    os.mkfifo(tmp_path / "pipe")
    refused("not a regular file", tmp_path / "pipe")


@pytest.fixture
def lab(cert, tmp_path):
    """Writes lab.toml, in which a has c, which has b. Returns the endpoint of a."""
    endpoint = f"ipc://@{os.urandom(8).hex()}-%h"
    (tmp_path / "lab.toml").write_text(
        f'[bootstrap]\ncurve_cert = "{cert}"\ndefault_bind = "{endpoint}"\ndefault_connect = "{endpoint}"\n'
        'hosts = [{host = "a,b,c"}, {host = "b", parent = "c"}]\n'
    )
    return endpoint.replace("%h", "a")


def test_a_table_can_be_tried_on_one_machine(flux, lab):
    script = "for name in hostlist tbon.topo tbon.maxlevel broker.boot-method; do flux getattr $name; done"
    assert flux("start", "-clab.toml", "-s3", "--test-hosts=c,a,b", script).split() == [
        "a,b,c",
        "custom",
        "2",
        "config",
    ]
    assert f"this host, {os.uname().nodename}, is not in" in flux.refused("start", "-clab.toml", "true")


def test_a_child_greets_a_parent_that_is_restarted_and_leaves_one_that_babbles(flux, cert, lab):
    child = flux.popen("start", "-clab.toml", "-s1", "--test-hosts=c", stderr=subprocess.PIPE, text=True)
    for restarted in False, True:
        with zmq.Context() as context, context.socket(zmq.ROUTER) as parent:
            read_certificate(str(cert)).secure_server(parent)
            parent.bind(lab)
            connection, *hello = parent.recv_multipart()
            assert framing.from_parts(hello).topic == "overlay.hello"
            if restarted:
                parent.send_multipart([connection, b"babble"])
                assert "cannot join a (rank 0)" in (printed := child.communicate()[1])
                assert "it sent what cannot be read" in printed


def test_a_child_that_babbles_is_dropped_and_the_instance_goes_on(start, cert, lab):
    options = "-clab.toml", "-s1", "--test-hosts=a", "-Sbroker.quorum=1", "-Slog-stderr-level=0"
    instance = start(*options, "--conf", 'resource.config=[{"hosts": "a,b,c", "cores": "0"}]')
    tree = Topology([0, 2, 0]).checksum()
    hello = {"version": PROTOCOL_VERSION, "rank": 2, "host": "c", "parent": 0, "tree": tree}
    report = Message(REQUEST, "overlay.report", {"online": "x", "lost": "", "descriptions": {}})
    mechanism = read_certificate(str(cert))
    for babble in [b"babble"], framing.to_parts(report):
        with zmq.Context() as context, context.socket(zmq.DEALER) as child:
            mechanism.secure_client(child, mechanism.identity)
            child.connect(lab)
            child.send_multipart(framing.to_parts(Message(REQUEST, "overlay.hello", hello)))
            child.send_multipart(babble)
            heard = (framing.from_parts(child.recv_multipart()).topic for _ in range(100))
            assert "overlay.refused" in heard
    assert instance("dmesg").count("lost c (rank 2): it sent what cannot be read") == 2


def test_local_uri_replaces_only_a_dead_broker_s_socket(flux, tmp_path_factory):
    path = tmp_path_factory.mktemp("s") / "local"
    option = f"-Slocal-uri=local://{path}"
    with flux.popen(
        "start", option, "echo $FLUX_URI; exec cat", stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as first:
        assert first.stdout.readline().decode() == f"local://{path}\n"
        assert "is in use" in flux.refused("start", option, "true")
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind(str(path))
    assert (path.is_socket(), flux("start", option, "flux getattr size"), path.exists()) == (True, "1", False)
    path.write_text("notes")
    assert ("is in use" in flux.refused("start", option, "true"), path.read_text()) == (True, "notes")


@pytest.mark.skipif(zmq.has("gssapi"), reason="this ZeroMQ has GSSAPI")
def test_gssapi_says_so_where_zeromq_lacks_it(flux):
    options = "start", "-s2", "-Stbon.security=gssapi"
    assert "needs gssapi_principal" in flux.refused(*options, "true")
    assert "built without it" in flux.refused(*options, "-Stbon.gssapi_principal=flux@LAB", "true")
