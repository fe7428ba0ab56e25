import pytest
from hypothesis import given
from hypothesis import strategies as st

from pureflux.client.outcome import Outcome
from pureflux.client.output import Destination, JobOutput
from pureflux.formats import stdio
from pureflux.formats.eventlog import Event


class Screen:
    def __init__(self, **options):
        self.stdout, self.stderr = bytearray(), bytearray()
        self.output = JobOutput(Destination(self.stdout.extend), Destination(self.stderr.extend), **options)
        self.output.update(Event(1.0, "header", stdio.header_context({"stdout": 2, "stderr": 2})))

    def send(self, rank, data, *, stream="stdout", eof=False, time=1.0):
        self.output.update(Event(time, "data", stdio.data_context(stream, str(rank), data, eof)))


pieces = st.lists(st.tuples(st.integers(0, 2), st.lists(st.sampled_from(b"a\n\xff")).map(bytes)))


@given(pieces)
def test_without_labels_bytes_pass_unchanged(pieces):
    screen = Screen()
    for rank, data in pieces:
        screen.send(rank, data)
    assert screen.stdout == b"".join(data for _, data in pieces)


@given(pieces)
def test_labelled_lines_stay_whole_however_they_are_cut(pieces):
    screen = Screen(prefix="")
    for rank, data in pieces:
        screen.send(rank, data)
    for rank in range(3):
        screen.send(rank, b"", eof=True)
    for rank in range(3):
        written = b"".join(data for sender, data in pieces if sender == rank)
        shown = [line[3:] for line in screen.stdout.splitlines() if line.startswith(b"%d: " % rank)]
        assert shown == written.splitlines()


def test_a_prompt_appears_in_a_pause_and_goes_on_without_a_second_label():
    screen = Screen(prefix="")
    screen.send(0, b"name? ", stream="stderr")
    assert screen.stderr == b""
    screen.output.release()
    screen.send(0, b"thanks\n", stream="stderr")
    assert (screen.stdout, screen.stderr) == (b"", b"0: name? thanks\n")


def test_tail_keeps_the_last_past_lines_and_all_new_ones():
    screen = Screen()
    screen.output.keep_last(2, before=5.0)
    screen.send(0, b"1\n2\n3\nfo")
    screen.send(0, b"ur\n")
    screen.send(0, b"5\n6\n7\n", time=6.0)
    assert screen.stdout == b"3\nfour\n5\n6\n7\n"


@pytest.mark.parametrize(
    ("status", "severity", "code", "code_if_9"),
    [
        (0, None, 0, 0),
        (3 << 8, None, 3, 3),
        (9, None, 137, 137),
        (0, 3, 0, 0),
        (None, 0, 1, 9),
        (0, 0, 1, 9),
        (143 << 8, 0, 143, 143),
    ],
)
def test_exit_codes(status, severity, code, code_if_9):
    outcome = Outcome()
    if severity is not None:
        outcome.update(Event(1.0, "exception", {"type": "cancel", "severity": severity}))
    if status is not None:
        outcome.update(Event(2.0, "finish", {"status": status}))
    assert (outcome.exit_code(), outcome.exit_code(9)) == (code, code_if_9)
