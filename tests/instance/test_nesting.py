"""Instances inside the jobs of instances."""

import json
import os
import signal
from pathlib import Path

import pytest

from pureflux.platform import processes

USE_CASE_1_1 = """\
version: 999
resources:
  - type: slot
    count: 4
    label: default
    with:
      - type: node
        count: 1
tasks:
  - command: [ "flux", "start" ]
    slot: default
    count:
      per_slot: 1
attributes:
  system:
    duration: 3600.
    cwd: "{folder}"
    environment:
      HOME: "/home/flux"
      PATH: "{path}"
"""
LOOPBACK = "-Stbon.interface-hint=lo"
CPUS = "grep Cpus_allowed_list /proc/self/status"


def fifo(instance, name):
    os.mkfifo(path := instance.folder / name)
    return path


@pytest.mark.parametrize(("options", "brokers"), [("--test-size=4", 4), ("--cluster=node=4/core=2", 1)])
def test_rfc_14_use_case_1_1(start, options, brokers):
    instance = start(options, LOOPBACK)
    (instance.folder / "1.1.yaml").write_text(
        USE_CASE_1_1.format(folder=instance.folder, path=instance.env["PATH"])
    )
    script = "flux getattr size; flux getattr tbon.interface-hint; flux run -N4 echo hello; flux job timeleft"
    # With no exit-timeout to spare, a task that left early would end the job.
    *lines, left = instance(
        "run",
        "--jobspec=1.1.yaml",
        "-o",
        "exit-timeout=0.5s" if brokers == 1 else "exit-timeout=30s",
        input=f"sleep 1; {script}",
    ).split()
    assert lines == [str(brokers), "lo", *["hello"] * 4]
    assert 3000 < int(left) <= 3600


def test_a_child_of_a_pretend_cluster_has_its_jobs_subgraph(start):
    instance = start("--cluster=[node/core;node=2{ssd}/[socket=2/core=2;gpu=2;memory=8{unit:GB}]]")
    script = """
        flux resource list -no '{nodelist} {ranks} {ncores} {properties}' -s all
        flux run --mem=8G --requires=ssd -g2 printenv CUDA_VISIBLE_DEVICES
        flux run --resources-shape=slot=4/socket echo socket
        flux run --mem=9G true 2>&1 | grep -c unsatisfiable
        flux run flux start -s1 'flux getattr instance-level; flux run env | grep FLUX_ENCLOSING_ID; true'
        exit 5
    """
    jobid = instance("batch", "-N2", "--requires=ssd", "--wrap", input=script)
    assert instance.run("job", "status", jobid).returncode == 5
    output = (instance.folder / f"flux-{jobid}.out").read_text().splitlines()
    assert output == ["node[1-2] 0-1 8 ssd", "0,1", *["socket"] * 4, "1", "0"]


@pytest.mark.parametrize("affinity", ["on", "off"])
def test_a_childs_jobs_are_bound_to_the_cores_that_it_was_given(start, affinity):
    instance = start()
    if int(instance("resource", "list", "-s", "all", "-no", "{ncores}")) < 2:
        pytest.skip("it takes two cores")
    instance("submit", "sleep", "300")
    second = instance("run", *CPUS.split())
    assert instance("alloc", "-n1", "-o", f"cpu-affinity={affinity}", f"flux run {CPUS}") == second


def test_brokers_on_one_node_divide_its_cores(start):
    instance = start(LOOPBACK)
    if int(instance("resource", "list", "-s", "all", "-no", "{ncores}")) < 2:
        pytest.skip("it takes two cores")
    inside = instance("run", "-n2", "flux", "start", f"flux getattr size; flux run -N2 {CPUS}").splitlines()
    outside = instance("run", "-n2", "-o", "cpu-affinity=per-task", *CPUS.split()).splitlines()
    assert (inside[0], sorted(inside[1:])) == ("2", sorted(outside))


@pytest.mark.parametrize("ending", [("cancel",), ("job", "kill", "--signal=KILL")])
def test_ending_a_child_leaves_nothing_at_any_depth(instance, ending):
    ready = fifo(instance, "ready")
    (instance.folder / "deepest").write_text(
        "setsid sleep 300 & level='getattr instance-level'; echo $$ $! $(flux getattr rundir) "
        "$(flux $level) $FLUX_JOB_ID_PATH $(flux --root $level) $(flux -p -p $level) >ready; wait"
    )
    jobid = instance("batch", "-n1", "--wrap", "flux alloc -n1 flux run flux start flux run sh deepest")
    task, daemon, rundir, level, path, root, grandparent = ready.read_text().split()
    assert (level, root, grandparent) == ("3", "0", "1")
    assert path.startswith(f"/{jobid}/")
    assert path.count("/") == 4
    broker = int(instance("proxy", jobid, "flux getattr broker.pid"))
    family = [broker, *processes.descendants(broker)]
    assert {int(task), int(daemon)} <= set(family)
    instance(*ending, jobid)
    instance("job", "wait-event", jobid, "clean")
    assert [process for pid in family if (process := processes.describe(pid)) and not process.dead] == []
    assert rundir.startswith(instance.attribute("rundir"))
    assert not list(Path(instance.attribute("rundir")).glob("jobtmp*"))


def test_a_signal_reaches_the_script_once_and_its_jobs(instance):
    ready, done = fifo(instance, "ready"), fifo(instance, "done")
    (instance.folder / "worker").write_text("trap 'echo worker; exit 0' USR1; sleep 300 & echo >ready; wait")
    script = """#!/bin/bash
        trap 'echo script' USR1
        id=$(flux submit sh worker)
        until read -r <done; do :; done 2>/dev/null
        flux job attach --read-only $id
    """
    jobid = instance("batch", "-n1", "--output=out", input=script)
    ready.read_text()
    instance("job", "kill", f"--signal={signal.SIGUSR1.value}", jobid)
    instance("proxy", jobid, "flux queue drain")
    done.write_text("\n")
    instance("job", "status", jobid)
    assert (instance.folder / "out").read_text().split() == ["script", "worker"]


def test_a_script_keeps_its_nodes_while_it_handles_sigterm(start):
    instance = start("--test-size=2", "--test-hosts=n[0-1]", LOOPBACK)
    ready = fifo(instance, "ready")
    script = "trap 'flux run -N2 flux getattr hostname | sort; exit 4' TERM; sleep 300 & echo >ready; wait"
    shape = "--resources-shape=[slot{a}/node;slot{b}/core]"
    jobid = instance("batch", shape, "--output=out", "--wrap", script)
    ready.read_text()
    instance("job", "kill", jobid)
    assert instance.run("job", "status", jobid).returncode == 4
    assert (instance.folder / "out").read_text().split() == ["n0", "n1"]


def test_children_are_found_and_listed(instance):
    outer = instance("alloc", "--bg", "-n3", "--job-name=outer")
    inner = instance("proxy", outer, "flux alloc --bg -n2 --job-name=inner")
    instance("proxy", f"{outer}/{inner}", "flux submit --cc=1-3 sleep 300")
    uri = instance("uri", "--local", f"jobid:/{outer}/{inner}")
    assert instance("uri", f"{outer}/{inner}") == uri.replace("local://", f"ssh://{os.uname().nodename}")
    assert instance("uri", "../..", env={"FLUX_URI": uri}) == instance.uri
    assert instance("uri", f"pid:{instance('getattr', 'broker.pid', env={'FLUX_URI': uri})}") == uri

    tree = [".", "└── outer", "    └── inner", "        ├── sleep:S", "        └── 2*[sleep:R]"]
    assert instance("pstree", "-a").splitlines() == tree
    assert instance("pstree", "-L1", "-o", "{name} {instance.stats.total}", outer) == "outer 1\n└── inner 3"
    listed = instance("jobs", "-R", "-no", "{name} {instance.resources.all.ncores}").split()
    assert listed == ["outer", "3", f"{outer}:", "inner", "2", f"{outer}/{inner}:", *["sleep"] * 3]
    (job,) = json.loads(instance("jobs", "-R", "--level=1", "--json"))["jobs"]
    assert "jobs" not in job["jobs"][0]

    plain = instance("submit", "--wait-event=start", "sleep", "300")
    assert "has not started an instance" in instance.refused("uri", plain)
    instance("cancel", outer)
    instance("job", "wait-event", outer, "clean")
    assert f"jobid {outer} is not running" in instance.refused("proxy", outer, "true")


def test_a_background_instance_that_cannot_start_says_why(instance):
    assert "nonsense: unknown attribute" in instance.refused(
        "alloc", "--bg", "-n1", "--broker-opts=-Snonsense=1"
    )


def test_a_batch_job_starts_when_flux_is_not_on_its_path(instance):
    jobid = instance(
        "batch", "-n1", "--env=PATH=/usr/bin:/bin", "--output=out", "--wrap", "flux getattr size"
    )
    instance("job", "status", jobid)
    assert (instance.folder / "out").read_text() == "1\n"
