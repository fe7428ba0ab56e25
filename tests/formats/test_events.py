"""Event logs, and the events that hold input and output."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pureflux.formats import eventlog, stdio
from pureflux.formats.errors import FormatError
from pureflux.formats.eventlog import Event

LOG = (
    b'{"timestamp":1552593348.073045,"name":"submit","context":{"urgency":16,"userid":5588,"flags":0}}\n'
    b'{"timestamp":1552593348.104432,"name":"clean"}\n'
)


def test_a_log_reads_and_writes_as_the_rfc_shows():
    events = eventlog.decode(LOG)
    assert events == [
        Event(1552593348.073045, "submit", {"urgency": 16, "userid": 5588, "flags": 0}),
        Event(1552593348.104432, "clean"),
    ]
    assert b"".join(eventlog.encode(event.timestamp, event.name, event.context) for event in events) == LOG
    assert eventlog.decode(LOG.decode()) == events
    assert eventlog.decode(b"") == []


@given(st.text(), st.dictionaries(st.text(), st.text()))
def test_an_event_is_always_one_line(name, context):
    assert eventlog.decode(eventlog.encode(1.5, name, context).decode()) == [Event(1.5, name, context)]


@pytest.mark.parametrize(
    "line",
    [
        b"\n",
        b'{"name":"a"}',
        b'{"timestamp":0,"name":"a"}',
        b'{"timestamp":1,"name":"a","context":[]}',
        b'{"timestamp":1,"name":"\xff"}',
        b'{"timestamp":1,"na',
        pytest.param(b'{"timestamp":1,"name":"a","context":{"a":' + b"[" * 100_000, id="deep"),
    ],
)
def test_a_bad_event_is_refused_with_its_line(line):
    with pytest.raises(FormatError, match="eventlog line 3: invalid event"):
        eventlog.decode(LOG + line)


def test_the_header():
    assert stdio.header_context({"stdout": 2}) == {
        "version": 1,
        "encoding": {"stdout": "UTF-8"},
        "count": {"stdout": 2},
        "options": {},
    }


@pytest.mark.parametrize(
    ("data", "eof", "keys"),
    [
        ("é\n".encode(), False, {"data": "é\n"}),
        (b"\xff", True, {"data": "/w==", "encoding": "base64", "eof": True}),
        (b"\0", False, {"data": "AA==", "encoding": "base64"}),
        (b"", True, {"eof": True}),
    ],
)
def test_data_events(data, eof, keys):
    assert stdio.data_context("stdout", "0", data, eof) == {"stream": "stdout", "rank": "0", **keys}


@given(st.binary() | st.text().map(str.encode))
def test_any_bytes_pass_through_a_log(data):
    line = eventlog.encode(1, "data", stdio.data_context("stdin", "all", data))
    assert stdio.data_of(eventlog.decode_event(line).context) == data


def test_the_headers_encoding_and_repeats_apply():
    assert stdio.data_of({"data": "bWVlcAo=", "repeat": 2}, "base64") == b"meep\nmeep\n"


@pytest.mark.parametrize(
    ("context", "message"),
    [
        ({"data": 1}, "must be a string"),
        ({"data": "!", "encoding": "base64"}, "not valid base64"),
        ({"data": "a", "encoding": "rot13"}, "context.encoding"),
        ({"data": "a", "repeat": 10**12}, "context.repeat: may be at most"),
    ],
)
def test_bad_data_events(context, message):
    with pytest.raises(FormatError, match=message):
        stdio.data_of(context)
