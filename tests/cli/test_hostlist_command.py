"""flux hostlist"""

import os
import shlex

import pytest

from pureflux.cli import hostlist


@pytest.mark.parametrize(
    ("arguments", "output"),
    [
        ("n[3,1,1] n2", "n[3,1,1-2]"),
        ("gpu0-ib gpu1-ib", "gpu[0-1]-ib"),
        ("-S n10 n[3,1,1] m n2", "m,n[1,1-3,10]"),
        ("-S n0101 n0099 n0100", "n[0099-0101]"),
        ("-Se g1-ib g0 g0-ib g1", "g0 g1 g0-ib g1-ib"),
        ("-e 10.0.0.1 node.example.com", "10.0.0.1 node.example.com"),
        ("-u n[3,1,1] n2", "n[1-3]"),
        ("-i n[3,1,1,5] n[1,3] n[0-9]", "n[1,3]"),
        ("-m n[3,1,1,5] n1 n5", "n[3,1]"),
        ("-X n[3,1,1,5] n[5,6] n[6,7,5]", "n[1,3,5,7]"),
        ("-x n1,n9 n[3,1,1,5]", "n[3,5]"),
        ("-x 0,2-99999999999 n[3,1,5]", "n1"),
        ("-S -x 0 n[3,1,5]", "n[1,5]"),
        ("-n 0,2 n[3,1,5]", "n[3,5]"),
        ("-n -1 n[3,1,5]", "n5"),
        ("--nth=-1-2 n[3,1,5]", "n[1,5]"),
        ("-L 2 n[1-5]", "n[1-2]"),
        ("n[1-3] -L -2 n[4-5]", "n[4-5]"),
        ("-L 2 -n 1 -x 0 n[1-5]", "n3"),
        ("-F n[5,3] n[3,1,5,3]", "2 0"),
        ("-c n[1-5] n1", "6"),
        ("-c -m n1 n1", "0"),
        ("-ed, n[1-3]", "n1,n2,n3"),
        (r"-ed'\n' n[1-2]", "n1\nn2"),
    ],
)
def test_operations(capsys, arguments, output):
    assert hostlist.main(shlex.split(arguments)) == 0
    assert capsys.readouterr().out == output + "\n"


@pytest.mark.parametrize(("arguments", "status"), [("-m n1 n1", 0), ("-q n1", 0), ("-qc -i n1 n2", 1)])
def test_silence(capsys, arguments, status):
    assert hostlist.main(arguments.split()) == status
    assert capsys.readouterr().out == ""


def test_a_host_file_is_read_as_people_save_it(flux):
    assert flux("hostlist", input="\ufeff# rack 1\r\na1 a2  # new\r\n\r\nb[1-2],c") == "a[1-2],b[1-2],c"
    assert flux("hostlist", "-m", "a[1-3]", "-", input="a2\n") == "a[1,3]"


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("n[1", 1, "column 2"),
        ("-n 0-99999999999 n1", 1, "out of range"),
        ("-n x n1", 1, "--nth"),
        ("-F n9 n1", 1, "'n9' not found"),
        ("foo1", 1, "--fallback"),
        ("instance", 1, "flux start"),
        ("-i -m n1", 2, "not allowed"),
    ],
)
def test_mistakes(flux, arguments, status, message):
    done = flux.run("hostlist", *arguments.split())
    assert (done.returncode, done.stdout) == (status, "")
    assert message in done.stderr


def test_fallback_needs_no_instance(flux):
    assert flux("hostlist", "-f", "foo1", "foo2") == "foo[1-2]"


def test_sources_in_an_instance(start):
    flux = start("--cluster=node=4/core")
    job = flux("submit", "--wait", "-N2", "--requires=rank:1,3", "true")
    assert flux("hostlist", "instance") == flux("hostlist", "-l") == os.uname().nodename
    assert flux("hostlist", "avail") == "node[0-3]"
    assert flux("hostlist", job) == flux("hostlist", "-l", env={"FLUX_JOB_ID": job}) == "node[1,3]"
    assert flux("hostlist", "--minus", "avail", job) == "node[0,2]"
    assert flux("hostlist", "-c", flux("submit", "--urgency=0", "true")) == "0"
    assert "job foo1 not found" in flux.refused("hostlist", "foo1")
    assert flux("hostlist", "--fallback", "foo1", job) == "foo1,node[1,3]"
