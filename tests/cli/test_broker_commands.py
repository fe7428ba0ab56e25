"""flux getattr, setattr, lsattr, ping, dmesg and version"""

import os
import re
import subprocess

import pytest

import pureflux
from pureflux.protocol.message import encode_text


def log(instance, level, time, text):
    line = f"<{level << 3}>1 2030-01-02T{time}Z 0 app 7 - - {text}"
    instance.connect().perform("log.append", encode_text(line))


def test_attributes(instance):
    assert instance("getattr", "rank") == "0"
    instance("setattr", "log-stderr-level", "-1")
    assert "log-stderr-level".ljust(40) + "-1" in instance("lsattr", "-v").splitlines()
    names = instance("lsattr").splitlines()
    assert names == sorted(names)
    assert {"rank", "size", "hostlist"} <= set(names)
    assert "nope: no such attribute" in instance.refused("getattr", "nope")
    assert instance.refused("setattr", "rank", "1").startswith("flux-setattr: rank: ")
    assert instance.run("getattr").returncode == 1


def test_ping_reports_each_response(instance):
    for batch in ([], ["--batch"]):
        header, *lines = instance("ping", "-c3", "-i1ms", "-p2k", "-u", *batch, "kvs").splitlines()
        assert header == "flux-ping any!kvs"
        form = r"0!kvs\.ping pad=2048 userid=\d+ rolemask=0x5 seq=(\d) time=\d+\.\d{3} ms \(\S+\)"
        assert [re.fullmatch(form, line)[1] for line in lines] == ["0", "1", "2"]


def test_ping_targets(instance):
    host = os.uname().nodename
    for target, header in [("0", "0!broker"), ("0!kvs", "0!kvs"), (host, f"{host}!broker (rank 0)")]:
        assert instance("ping", "-c1", target).splitlines()[0] == f"flux-ping {header}"
    assert "9!broker.ping" in instance.refused("ping", "-c1", "9")
    assert "upstream!broker.ping" in instance.refused("ping", "-c1", "upstream")
    assert "nope.ping" in instance.refused("ping", "-c1", "nope")
    assert "no rank or host" in instance.refused("ping", "-c1", "-r", "nowhere", "kvs")
    assert "both" in instance.refused("ping", "-c1", "-r0", "0!kvs")


@pytest.mark.parametrize("option", ["--batch", "--count=-1", "--interval=soon", "--pad=1T", "--pad=x"])
def test_ping_names_a_bad_option(flux, option):
    assert option.partition("=")[0] in flux.refused("ping", option, "kvs")


def test_dmesg_forms(instance):
    instance("dmesg", "-C")
    log(instance, 4, "03:04:05.000000", "one")
    log(instance, 6, "03:04:06.500000", "two \x1b[2J\x07")
    log(instance, 7, "03:04:08.000000", "three")
    log(instance, 5, "03:05:00.000000", "four")

    def dmesg(*options, zone="UTC"):
        return [line for line in instance("dmesg", *options, env={"TZ": zone}).splitlines() if "app." in line]

    def stamps(*options):
        return [line.partition(" app")[0] for line in dmesg(*options)]

    assert dmesg()[1] == r"2030-01-02T03:04:06.500000Z app.info[0]: two \x1b[2J\x07"
    assert dmesg(zone="EST5")[0] == "2030-01-01T22:04:05.000000-05:00 app.warning[0]: one"
    assert stamps("-H") == ["[Jan02 03:04]", "[  +1.500000]", "[  +3.000000]", "[Jan02 03:05]"]
    assert stamps("-Hd")[1:3] == ["[  +1.500000]", "[  +1.500000]"]
    assert dmesg("-L")[2].endswith("\x1b[33mapp.debug[0]\x1b[0m: \x1b[34mthree\x1b[0m")
    assert "--human" in instance.refused("dmesg", "-d")
    assert len(dmesg("-c")) == 4
    assert dmesg() == []


def test_dmesg_follows(instance):
    instance("dmesg", "-C")
    log(instance, 6, "03:04:05.000000", "old")
    with instance.popen("dmesg", "-f", stdout=subprocess.PIPE, text=True) as follower:
        try:
            texts = (line.split()[-1] for line in follower.stdout if "app." in line)
            assert next(texts) == "old"
            log(instance, 6, "03:04:06.000000", "new")
            assert next(texts) == "new"
        finally:
            follower.terminate()


def test_version(flux, instance):
    def fields(output):
        return dict(line.split() for line in output.splitlines())

    core = pureflux.FLUX_CORE_VERSION
    alone = {"commands:": core, "libflux-core:": core, "pureflux:": pureflux.__version__}
    assert fields(flux("version")) == alone
    assert fields(flux("--version", env={"FLUX_URI": f"local://{flux.folder}/gone"})) == alone
    assert fields(instance("version")) == alone | {"broker:": core, "FLUX_URI:": instance.uri}
