import json
import os

import pytest
from conftest import Instance


@pytest.fixture(scope="module")
def flux(tmp_path_factory):
    """One job in each of five conditions, whose IDs are in `flux.ids` by name."""
    flux = Instance(tmp_path_factory.mktemp("jobs"), "--cluster=node=2/core=2")

    def submit(name, *arguments):
        return flux.run("submit", f"--job-name={name}", *arguments).stdout.strip()

    flux.ids = {
        "good": submit("good", "--wait", "-N2", "true"),
        "bad": submit("bad", "--wait", "sh", "-c", "exit 3"),
        "dropped": submit("dropped", "--urgency=0", "true"),
        "busy": submit("busy", "--wait-event=start", "-t1h", "sleep", "600"),
        "held": submit("held", "--urgency=0", "-t90m", "-n3", "true"),
    }
    flux("cancel", "--message=no\x1b[2J\nmore", flux.ids["dropped"])
    flux("job", "wait-event", flux.ids["dropped"], "clean")
    yield flux
    flux.stop()


def names(flux, *options):
    return flux("jobs", "-no", "{name}", *options).split()


def test_the_default_listing(flux):
    header, held, busy = map(str.split, flux("jobs").splitlines())
    assert header == ["JOBID", "USER", "NAME", "ST", "NTASKS", "NNODES", "TIME", "INFO"]
    assert [held[0], *held[2:]] == [flux.ids["held"], "held", "S", "3", "-", "1.5h", "held"]
    assert [*busy[2:6], busy[7]] == ["busy", "R", "1", "1", "node0"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("-a", "held busy dropped bad good"),
        ("-A", "held busy"),
        ("-a -c2", "held busy"),
        ("-a -c0 --sort -ntasks,name", "held good bad busy dropped"),
        ("-a --sort=id", "good bad dropped busy held"),
        ("-f inactive", "dropped bad good"),
        ("-f running,failed -f CANCELED", "busy dropped bad"),
        ("-a --name=bad", "bad"),
        ("-a -i node1", "good"),
        ("-a -i 0", "busy bad good"),
        ("--since -1h", "held busy dropped bad good"),
        ("--since=-0s", "held busy"),
        (f"-u {os.getuid() + 1}", ""),
        ("-q other", ""),
    ],
)
def test_filters(flux, options, expected):
    assert names(flux, *options.split()) == expected.split()


def test_a_cut_list_says_so_unless_there_is_no_header(flux):
    assert "truncated at 1 jobs" in flux.run("jobs", "-c1").stderr
    assert flux.run("jobs", "-c1", "--suppress-header").stderr == ""
    assert flux.run("jobs", "-c2").stderr == ""


def test_jobs_by_id_keep_their_order_and_unknown_ones_are_named(flux):
    done = flux.run("jobs", "-no", "{name}", flux.ids["good"], "12345", flux.ids["held"])
    assert (done.returncode, done.stdout, done.stderr) == (0, "good\nheld\n", "JobID 12345 unknown\n")
    assert flux.refused("jobs", "12345") == "JobID 12345 unknown"


def test_formats_by_name_and_from_the_environment(flux):
    assert flux("jobs", "-no", "endreason", flux.ids["bad"]).endswith(" Exit 3")
    assert flux("jobs", env={"FLUX_JOBS_FORMAT_DEFAULT": "{status}"}).split() == ["STATUS", "SCHED", "RUN"]
    for name in ("cute", "long", "deps"):
        assert len(flux("jobs", "-ao", name).splitlines()) == 6


def test_a_note_cannot_control_the_terminal(flux):
    assert flux("jobs", "-no", "{exception.note}", flux.ids["dropped"]) == r"no\x1b[2J\nmore"


def test_json(flux):
    bad = json.loads(flux("jobs", "--json", flux.ids["bad"]))
    assert (bad["jobid"], bad["result"], bad["returncode"]) == (flux.ids["bad"], "FAILED", 3)
    held, busy, dropped, *_ = json.loads(flux("jobs", "--json", "-a"))["jobs"]
    assert "runtime" not in held
    assert 0 < busy["t_remaining"] < 3600
    assert dropped["exception"] == {
        "occurred": True,
        "severity": 0,
        "type": "cancel",
        "note": "no\x1b[2J\nmore",
    }


def test_color_and_width(flux):
    assert flux("jobs", "-no", "{name}", "--color", flux.ids["bad"]) == "\x1b[01;31mbad\x1b[0;0m"
    assert names(flux, "-a", "--width=4") == ["held", "busy", "dro+", "bad", "good"]


def test_counts(flux):
    counts = "1 running, 1 completed, 2 failed, 1 pending, 0 inactive purged"
    assert flux("jobs", "--stats-only") == counts
    assert flux("jobs", "--stats", "-no", "{name}").splitlines() == [counts, "held", "busy"]
    assert json.loads(flux("job", "stats"))["job_states"]["total"] == 5


def test_stats_only_fails_once_no_job_is_active(instance):
    assert instance.run("jobs", "--stats-only").returncode == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-o {nmae}", "did you mean name?"),
        ("-f done", "Invalid filter"),
        ("-u no-such-user", "Invalid user"),
        ("--since=+1h", "in the future"),
        ("-c -1", "--count"),
        ("--json --stats", "incompatible"),
        ("--stats-only -q other", "no stats available"),
        ("what?", "invalid job id"),
        (str(2**63), "invalid job id"),
    ],
)
def test_mistakes(flux, options, message):
    assert message in flux.refused("jobs", *options.split())


def test_more_ids_than_are_asked_for_at_once(instance):
    ids = instance("submit", "--cc=1-2500", "--urgency=0", "true").split()
    assert instance("jobs", "-no", "{id}", *ids).split() == ids
    instance("cancel", *ids)
    assert instance.run("job", "status", "-e", "9", *ids).returncode == 9
