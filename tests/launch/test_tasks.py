"""What a task is given, and how its start can fail."""

import json
import os
import resource
import signal

import pytest
from launch.running import ending, events


def run_jobspec(instance, *tasks, resources=None, system=None):
    slot = {"type": "slot", "label": "s", "count": 1, "with": [{"type": "core", "count": 1}]}
    entries = [{"slot": "s", "count": {"per_slot": 1}} | task for task in tasks]
    attributes = {"system": system or {}}
    jobspec = {"version": 1, "resources": resources or [slot], "tasks": entries, "attributes": attributes}
    jobid = instance("job", "submit", input=json.dumps(jobspec))
    return jobid, sorted(instance("job", "attach", jobid).splitlines())


def test_a_bare_jobspec_gets_the_documented_variables_and_no_others(instance):
    jobid, lines = run_jobspec(instance, {"command": ["env"]})
    variables = dict(line.split("=", 1) for line in lines)
    assert not os.path.exists(variables.pop("FLUX_JOB_TMPDIR"))
    assert variables.pop("PMI_FD").isdecimal()
    assert variables == {
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
        "CUDA_VISIBLE_DEVICES": "-1",
        "FLUX_JOB_ID": jobid,
        "FLUX_JOB_ID_PATH": f"/{jobid}",
        "FLUX_JOB_NNODES": "1",
        "FLUX_JOB_SIZE": "1",
        "FLUX_KVS_NAMESPACE": f"job-{instance('job', 'id', jobid)}",
        "FLUX_TASK_LOCAL_ID": "0",
        "FLUX_TASK_RANK": "0",
        "FLUX_TASK_SLOT": "s",
        "FLUX_URI": instance.uri,
        "PMI_RANK": "0",
        "PMI_SIZE": "1",
    }
    assert [event["name"] for event in events(instance, jobid, "guest.exec.eventlog")] == [
        *(
            "init",
            "starting",
            "shell.init",
            "shell.start",
            "shell.task-exit",
            "shell-exit",
            "complete",
            "done",
        )
    ]
    assert run_jobspec(instance, {"command": ["flux", "getattr", "size"]})[1] == ["1"]


def test_each_kind_of_slot_has_its_own_gpus_and_each_entry_its_variables(start):
    instance = start("--cluster=node/[core=4;gpu=3]")
    core, gpu = ({"type": kind, "count": 1} for kind in ("core", "gpu"))
    slots = [
        {"type": "slot", "label": "s", "count": 2, "with": [core, gpu]},
        {"type": "slot", "label": "t", "count": 1, "with": [core]},
    ]
    command = ["sh", "-c", "echo $FLUX_TASK_RANK $FLUX_TASK_SLOT $CUDA_VISIBLE_DEVICES ${A-unset}"]
    second = {"command": command, "slot": "t", "attributes": {"environment": {"A": None}}}
    _, lines = run_jobspec(
        instance, {"command": command}, second, resources=slots, system={"environment": {"A": "a"}}
    )
    assert lines == ["0 s 0 a", "1 s 1 a", "2 t -1 unset"]


def test_the_jobs_of_a_sweep_get_their_own_values(instance):
    script = 'echo "$FLUX_JOB_CC $X $1"'
    instance(
        "submit", "--cc=1-40", "--wait", "--env=X=x{cc}", "--output=o{cc}", "sh", "-c", script, "-", "a{cc}"
    )
    assert all((instance.folder / f"o{n}").read_text() == f"{n} x{n} a{n}\n" for n in range(1, 41))


def test_tags_and_carried_files(instance):
    options = ["--add-file=go:755=echo $X $0\n", "--env=X={{node.name}}.{{task.id}}"]
    said, script = instance("run", *options, "{{tmpdir}}/go").split()
    assert said == "node0.0"
    assert not os.path.exists(os.path.dirname(script))


def test_every_job_finds_its_folder_empty_and_private(instance):
    look = 'cd "$FLUX_JOB_TMPDIR"; stat -c %a .; ls -A; pwd'
    for mess in ":", "chmod 755 .", "mkdir -p a/b; chmod 0 a", ":":
        mode, folder = instance("run", "sh", "-c", f"{look}; {mess}").split()
        assert mode == "700"
        assert not os.path.exists(folder)


def test_a_hostfile_orders_the_tasks(start):
    instance = start("--cluster=node=2/core=2")
    (instance.folder / "hosts").write_bytes(b"\xef\xbb\xbfnode1\r\nnode0\r\n")
    jobid = instance("submit", "-N2", "-n4", "--taskmap=hostfile:hosts", "true")
    assert instance("job", "taskmap", "--to=raw", jobid) == "1,3;0,2"


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two CPUs")
def test_tasks_are_bound_to_their_cores(start):
    instance = start()
    if int(instance("resource", "list", "-s", "all", "-no", "{ncores}")) < 2:
        pytest.skip("needs two cores")
    show = ["grep", "Cpus_allowed_list", "/proc/self/status"]
    assert len(set(instance("run", "-n2", "-o", "cpu-affinity=per-task", *show).splitlines())) == 2
    assert instance("run", *show) != instance("run", "-o", "cpu-affinity=off", *show)


@pytest.mark.parametrize("limit", ["stack=4194304", "nofile=100"], ids=["by vfork", "by fork"])
def test_a_task_has_its_limits_and_inherits_nothing_else(start, limit):
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    instance = start("--cluster=node/core")
    signal.signal(signal.SIGHUP, before)
    limits = instance(
        "run", f"--rlimit={limit}", "sh", "-c", "ulimit -Ss; ulimit -Sn; echo $PMI_FD; ls /proc/$$/fd"
    ).split()
    assert limits[0] == "4096" if "stack" in limit else limits[1] == "100"
    assert set(limits[3:]) == {"0", "1", "2", limits[2]}
    status = instance("run", f"--rlimit={limit}", "grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status")
    # The C library keeps signals 32 and 33 to itself, and sets them up anew in each program.
    usable = sum(1 << signum - 1 for signum in signal.valid_signals())
    assert [int(mask, 16) & usable for mask in status.split()[1::2]] == [0, 0]
    files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    assert instance("run", "--rlimit=-*", "sh", "-c", "ulimit -Sn") == str(files)


def test_the_oom_score_is_adjusted(instance):
    assert instance("run", "-o", "oom.adjust=1000", "cat", "/proc/self/oom_score_adj") == "1000"


def test_a_job_that_cannot_start_says_why(instance):
    (instance.folder / "plain").write_text("echo hello\n")
    (instance.folder / "dos").write_bytes(b"#!/bin/sh\r\n")
    (instance.folder / "dos").chmod(0o755)
    cases = [
        (["./dos"], 127, "./dos: No such file or directory (the file is there, but its interpreter is not"),
        (["nonesuch"], 127, "task 0 (host node0): start failed: nonesuch: No such file or directory"),
        (["-n2", "./plain"], 126, "./plain: Permission denied"),
        (["--cwd=/no/where", "true"], 1, "working directory /no/where: No such file"),
        (["--output=no/o", "true"], 1, "no/o': No such file"),
        (["--input=.", "true"], 1, "Is a directory"),
        (["-o", "cpu-affinity=up", "true"], 1, "shell option cpu-affinity: must be on, off"),
    ]
    for arguments, code, text in cases:
        jobid = instance("submit", *arguments)
        status, kind, note = ending(instance, jobid)
        assert (status, kind) == (code << 8, "exec")
        assert text in note
        assert events(instance, jobid, "guest.output")[-1 if code == 1 else 1]["context"]["message"] == note


def test_an_unknown_option_and_an_unusable_tmpdir_are_only_warned_of(instance):
    done = instance.run("run", "-o", "sysmon", "--env=TMPDIR=/no/where", "mktemp")
    assert done.returncode == 0
    assert "sysmon is not supported" in done.stderr
    assert "TMPDIR=/no/where" in done.stderr


def test_a_mock_job_runs_nothing(instance):
    test = "--setattr=system.exec.test"
    jobid = instance("submit", f"{test}.run_duration=1ms", f"{test}.wait_status=256", "touch", "ran")
    assert ending(instance, jobid) == (256, None, None)
    assert not (instance.folder / "ran").exists()
    jobid = instance("submit", "-t0.05s", f"{test}.run_duration=1h", "true")
    assert ending(instance, jobid) == (signal.SIGALRM, "timeout", "resource allocation expired")
    assert (
        "run_duration: invalid duration"
        in ending(instance, instance("submit", f"{test}.run_duration=x", "true"))[2]
    )
