import os
import pty
import signal
import subprocess

from pureflux.formats import fluid


def test_ids_follow_the_locale(instance):
    assert instance("submit", "true").startswith("ƒ")
    assert instance("submit", "true", env={"LC_ALL": "C"}).startswith("f")
    assert instance("submit", "true", env={"FLUX_F58_FORCE_ASCII": "1"}).startswith("f")


def test_a_sweep_prints_its_ids_in_order(instance):
    ids = instance("submit", "--cc=1-4500", "--urgency=hold", "--job-name=j{cc}", "true").split()
    numbers = list(map(fluid.decode, ids))
    assert (len(ids), numbers) == (4500, sorted(set(numbers)))
    assert [instance("jobs", "-no", "{name}", ids[index]) for index in (0, -1)] == ["j1", "j4500"]


def test_wait_exits_with_the_worst_code(instance):
    done = instance.run("submit", "--cc=0,3,7", "--wait", "-v", "sh", "-c", "exit $FLUX_JOB_CC")
    assert done.returncode == 7
    reports = sorted(line.split(": ", 2)[2] for line in done.stderr.splitlines())
    assert reports == ["complete: status=0", "failed: status=1792", "failed: status=768"]


def test_wait_ends_for_jobs_that_never_run(instance):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with instance.popen("submit", "--cc=1-2", "--urgency=0", "--watch", "true", **pipes) as process:
        instance("cancel", "-m", "no\x1b[2J", *(process.stdout.readline().strip() for _ in range(2)))
        assert process.stderr.read() == "job.exception: type=cancel severity=0 no\\x1b[2J\n" * 2
        assert process.wait() == 1


def test_wait_event_returns_while_jobs_run(instance):
    for event in "start", "exec.shell.start":
        ids = instance("submit", "--bcc=1-2", f"--wait-event={event}", "sleep", "600").split()
        assert instance("jobs", "-no", "{state}", *ids).split() == ["RUN", "RUN"]


def test_watch_labels_lines_with_job_and_rank(instance):
    script = "printf {cc}; echo .$FLUX_JOB_CC"
    lines = instance("submit", "--bcc=1-2", "--watch", "-l", "sh", "-c", script).splitlines()
    assert sorted(lines[2:]) == sorted([f"{lines[0]}: 0: 1.", f"{lines[1]}: 0: 2."])


def test_logs(instance, tmp_path):
    (tmp_path / "log1").write_text("stale")
    argv = [
        "--cc=1-2",
        "--watch",
        "--log=log{cc}",
        "--log-stderr=errors",
        "sh",
        "-c",
        "echo {cc}; echo e >&2",
    ]
    assert instance("submit", *argv) == ""
    for cc in "12":
        jobid, output = (tmp_path / f"log{cc}").read_text().split()
        assert (jobid[0], output) == ("ƒ", cc)
    assert (tmp_path / "errors").read_text() == "e\ne\n"


def test_a_log_that_cannot_be_written_makes_no_job(instance):
    assert "missing/log1" in instance.refused("submit", "--cc=1-2", "--log=missing/log{cc}", "true")
    assert instance("jobs", "-an") == ""


def test_refused_jobs_are_counted_and_the_others_run(instance):
    done = instance.run("submit", "--cc=3-40", "-n{cc}", "--wait", "true")
    errors = done.stderr.splitlines()
    assert (done.returncode, len(done.stdout.split()), len(errors)) == (1, 2, 21)
    assert errors[0].startswith("flux-submit: cc=5: unsatisfiable")
    assert errors[-1] == "flux-submit: 36 jobs were refused in all"


def test_an_interrupted_sweep_has_printed_every_job(instance):
    with instance.popen(
        "submit", "--cc=1-10000000", "--urgency=0", "true", stdout=subprocess.PIPE
    ) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        printed = 1 + len(process.stdout.readlines())
    assert process.returncode == 130
    assert len(instance("jobs", "-n", "--count=0", "-o", "{id}").split()) == printed


def test_bulksubmit(instance):
    argv = [
        "--quiet",
        "--watch",
        "--shuffle",
        "--cc={1}",
        "echo",
        "{seq}:{0}:{cc}",
        "::::",
        "-",
        ":::+",
        "1-2",
        "7",
    ]
    assert sorted(instance("bulksubmit", *argv, input="{cc}\ny z\n").split("\n")) == [
        "0:{cc}:1",
        "0:{cc}:2",
        "1:y z:7",
    ]


def test_bad_inputs_make_no_job(instance):
    assert "no jobs" in instance.refused("bulksubmit", "echo", "{}")
    assert "NUL" in instance.refused("bulksubmit", "echo", "{}", input="a\nb\0c\n")
    assert "not UTF-8" in instance.refused("bulksubmit", "echo", "{}", ":::", "a", os.fsdecode(b"\xff"))
    assert "ValueError" in instance.refused("bulksubmit", "--define=n=int(x)", "echo", "{.n}", input="a\n1")
    assert instance("jobs", "-an") == ""


def test_job_submit_takes_a_jobspec_as_it_is(instance):
    jobspec = instance("submit", "--dry-run", "--env=-*", "--env=A=1", "/usr/bin/env")
    jobid = instance("job", "submit", "-u", "20", input=jobspec)
    output = instance("job", "attach", jobid).split("\n")
    assert ("A=1" in output, any(line.startswith("HOME=") for line in output)) == (True, False)
    assert instance("jobs", "-no", "{urgency}", jobid) == "20"


def test_progress_is_drawn_only_on_a_terminal(instance):
    argv = ["submit", "--cc=0-2", "--quiet", "--wait", "--progress", "--jps", "test", "{cc}", "!=", "0"]
    done = instance.run(*argv)
    assert (done.stdout, "not a terminal" in done.stderr) == ("", True)
    controller, terminal = pty.openpty()
    with open(controller, "rb", 0) as screen, instance.popen(*argv, stdout=terminal, env={"NO_COLOR": "1"}):
        os.close(terminal)
        last_line = screen.readline().decode().rpartition("\x1b[K")[2]
    assert last_line.startswith("PD:0 R:0 CD:2 F:1 ")
    assert "100.0%" in last_line
    assert "job/s" in last_line


def test_a_sweep_without_end_is_refused(instance):
    assert "the limit is 16777216" in instance.refused("submit", "--cc=0-99999999999", "true")
    assert instance("jobs", "-an") == ""
