import os
import random

from launch.running import ending, events


def test_any_bytes_go_in_and_come_out(instance):
    data = random.Random(1).randbytes(3 << 20) + "é".encode() * (1 << 20)
    assert instance.run("run", "cat", input=data, text=False).stdout == data


def test_lines_of_parallel_tasks_stay_whole_in_a_shared_file(instance):
    instance("run", "-n3", "-l", "--output=out", "seq", "50000")
    lines = (instance.folder / "out").read_text().splitlines()
    for rank in range(3):
        assert [line for line in lines if line[0] == str(rank)] == [f"{rank}: {n}" for n in range(1, 50001)]


def test_one_task_keeps_the_order_of_its_streams_in_a_file(instance):
    script = "echo a; echo b >/dev/stderr; printf c; echo d >&2"
    jobid = instance("submit", "--wait", "--output={{size}}.{{task.id}}", "sh", "-c", script)
    assert (instance.folder / "1.0").read_text() == "a\nb\ncd\n"
    assert [event["context"] for event in events(instance, jobid, "guest.output")[1:]] == [
        {"stream": stream, "rank": "0", "path": "1.{{task.id}}"} for stream in ("stdout", "stderr")
    ]


def test_a_path_cannot_name_a_descriptor_of_the_agent(instance):
    for option in "--output=/dev/stdout", "--error=/proc/self/fd/2", "--input=/dev/fd/7":
        assert "a job cannot reach your" in instance.refused("run", option, "true")
    swept = instance.run("bulksubmit", "--wait", "--output={}", "true", ":::", "out", "/dev/stderr")
    assert (swept.returncode, (instance.folder / "out").exists()) == (1, True)


def test_a_file_that_cannot_be_written_fails_the_job(instance):
    _, kind, note = ending(instance, instance("submit", "--output=/dev/full", "echo", "lost"))
    assert (kind, note) == ("exec", "error writing output file '/dev/full': No space left on device")


def test_a_file_that_is_not_read_holds_its_task_back(instance):
    os.mkfifo(instance.folder / "slow")
    jobid = instance("submit", "--output=slow", "sh", "-c", "head -c 20000000 /dev/zero; touch written")
    with open(instance.folder / "slow", "rb") as slow:
        first = slow.read(5_000_000)
        assert instance("run", "echo", "others run") == "others run"
        assert not (instance.folder / "written").exists()
        assert len(first + slow.read()) == 20_000_000
    assert ending(instance, jobid) == (0, None, None)


def test_a_task_that_reads_late_holds_up_no_other_and_misses_nothing(instance):
    os.mkfifo(instance.folder / "gate")
    data = random.Random(2).randbytes(8 << 20)
    script = "if [ $FLUX_TASK_RANK = 0 ]; then cat >first; : >gate; else : <gate; cat >second; fi"
    assert instance.run("run", "-n2", "sh", "-c", script, input=data, text=False).returncode == 0
    assert (instance.folder / "first").read_bytes() == (instance.folder / "second").read_bytes() == data


def test_input_is_recorded_and_reaches_the_chosen_tasks(instance):
    assert sorted(instance("run", "-n2", "-l", "--input=1", "wc", "-c", input="abc").splitlines()) == [
        "0: 0",
        "1: 3",
    ]
    contexts = [event["context"] for event in events(instance, instance("job", "last"), "guest.input")]
    assert {"stream": "stdin", "rank": "1", "data": "abc"} in contexts


def test_each_task_reads_its_input_file_from_the_start(instance):
    (instance.folder / "in").write_text("text\n")
    assert instance("run", "-n2", "--input=in", "cat") == "text\ntext"


def test_limits_on_what_is_kept(instance):
    done = instance.run("run", "-o", "output.limit=1K", "seq", "1000")
    assert len(done.stdout) == 1024
    assert "stdout: 2869 of 3893 bytes truncated" in done.stderr
    assert "stdin exceeds" in instance.refused("run", "-o", "input.limit=1K", "cat", input="x" * 2000)
