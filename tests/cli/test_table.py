import time
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pureflux.cli.conversions import clock_duration, percentage, short_duration
from pureflux.cli.table import Field, Table
from pureflux.cli.text import printable, printable_json, with_color_spelled_out
from pureflux.formats.errors import FormatError

FIELDS = {
    "x": "X",
    "y": "WHY",
    "x.twice": Field("TWICE", lambda row: row.x * 2),
    "notes": Field("NOTES", lambda row: row.x, key_heading="N."),
}


def lines(text, *rows, header=False, sort=None):
    table = Table(text, FIELDS, sort=sort)
    rows = [
        SimpleNamespace(x=row[0], y=row[1]) if type(row) is tuple else SimpleNamespace(x=row) for row in rows
    ]
    return table.lines(table.sorted(rows), header=header)


@pytest.mark.parametrize(
    ("text", "value", "expected"),
    [
        ("{x}", "a", "a"),
        ("{x}", None, ""),
        ("{x}", False, "False"),
        ("{x.twice}", 4, "8"),
        ("{{{x}}}", 1, "{1}"),
        ("{x:4}|", "a", "a   |"),
        ("{x:4}|", 7, "   7|"),
        ("{x:*^5}", 7, "**7**"),
        ("{x:04d}", -7, "-007"),
        ("{x:+d}", 7, "+7"),
        ("{x:,}", 1234567, "1,234,567"),
        ("{x:>7.2f}", 3.14159, "   3.14"),
        ("{x:>7.2f}", None, "       "),
        ("{x:>4.4}", 123456, "1234"),
        ("{x:<4.4}", "abcdef", "abcd"),
        ("{x:<4.4+}", "abcdef", "abc+"),
        ("{x:<4.4+}", "abcd", "abcd"),
        ("{x:>3.3h+}", "", "  -"),
        ("{x:h}", 0.0, "-"),
        ("{x:h}", 0, "0"),
        ("{x!F:h}", 0.0, "-"),
        ("{x!H:h}", 0.0, "-"),
        ("{x!D:h}", 0.0, "-"),
        ("{x!d:h}", 0.0, "-"),
        ("{x!d:%Y::>3h}", 0.0, "  -"),
        ("{x!F}", None, ""),
        ("{x!F}", "soon", "soon"),
        ("{x!D}", 1e300, "1e+300"),
        ("{x:>6W}", "漢字", "  漢字"),
        ("{x:<4.4W+}|", "漢字漢字", "漢+ |"),
        ("{notes}", {"a": [1, "b"]}, '{"a": [1, "b"]}'),
        ("{notes}", {}, ""),
        ("{notes.a.b}", {"a": {"b": 5}}, "5"),
        ("{notes.a.b}", {"a": 1}, ""),
        ("{notes.items}", {}, ""),
    ],
)
def test_one_value(text, value, expected):
    assert lines(text, value) == [expected]


def test_timestamps_are_local_times():
    stamp = time.mktime((2031, 3, 4, 5, 6, 7, 0, 0, -1))
    assert lines("{x!D}|{x!d}|{x!d:%H:%M}|{x!d:%b%d %R::>12}", stamp) == [
        "2031-03-04T05:06:07|2031-03-04T05:06:07|05:06| Mar04 05:06"
    ]


@pytest.mark.parametrize(
    ("seconds", "short", "clock"),
    [
        (0, "0s", "0:00:00"),
        (0.0005, "0s", "0:00:01"),
        (9.25, "9.250s", "0:00:09"),
        (12.346, "12.35s", "0:00:12"),
        (61, "1.017m", "0:01:01"),
        (5400, "1.5h", "1:30:00"),
        (100_000, "1.157d", "1 day, 3:46:40"),
        (172_800, "2d", "2 days, 0:00:00"),
    ],
)
def test_durations(seconds, short, clock):
    assert (short_duration(seconds), clock_duration(seconds)) == (short, clock)


def test_percentages():
    assert list(map(percentage, (0, 0.0005, 0.015, 0.123456, 1))) == ["0%", "0.05%", "1.5%", "12.3%", "100%"]


def test_headings_are_aligned_but_never_converted_or_cut():
    text = "{x!F:>5h}|{y:<2.2}|{x:06.1f}|{notes.a.b}"
    assert lines(text, header=True) == ["    X|WHY|X     |N.A.B"]


def test_an_optional_column_goes_only_if_empty_in_every_row():
    assert lines("{x} ?:{y:>3}|", (1, ""), (2, 0), (3, None), header=True) == ["X|", "1|", "2|", "3|"]
    assert lines("{x} ?:{y:>3}|", (1, ""), (2, 5), header=True) == ["X WHY|", "1    |", "2   5|"]


def test_a_stretching_column_fits_its_widest_value():
    assert lines("+:{x:>2.2}|", "a", "abcd") == ["   a|", "abcd|"]
    assert lines("+:{x:<3}|?+:{y}|", ("a", "b"), header=True) == ["X  |WHY|", "a  |b  |"]


def test_sorting_puts_empty_before_numbers_before_text():
    assert lines("sort:x {x}", "b", 10, None, "a", 9.5) == ["", "9.5", "10", "a", "b"]


def test_later_sort_keys_break_ties():
    rows = (1, "a"), (2, "a"), (1, "b")
    assert lines("sort:x,-y {x}{y}", *rows) == ["1b", "1a", "2a"]
    assert lines("sort:x,-y {x}{y}", *rows, sort="-x") == ["2a", "1a", "1b"]


def test_a_table_knows_the_fields_that_it_reads():
    assert Table("sort:-y {notes.a} {x.twice}", FIELDS).names == {"y", "notes", "x.twice"}


def test_blank_rows_are_not_printed(capsys):
    Table("{x:>2}", FIELDS).print([SimpleNamespace(x=x) for x in (1, None, 2)])
    assert capsys.readouterr().out == " X\n 1\n 2\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{note}", "Unknown format field: note; did you mean notes?"),
        ("{}", "the fields are x, y"),
        ("{x.__class__}", "Unknown format field: x.__class__"),
        ("{x[0]}", "Unknown format field: x[0]"),
        ("sort:z {x}", "Invalid sort key: z"),
        ("{x", "invalid format"),
        ("{x!Z}", "unknown conversion '!Z' for x"),
        ("{x:{y}}", "invalid format '{y}' for x"),
        ("{x:c}", "invalid format 'c' for x"),
        ("{x:99999999}", "too wide"),
        ("{x:d}", "cannot format x"),
    ],
)
def test_mistakes_are_named(text, message):
    with pytest.raises(FormatError) as error:
        lines(text, 1.5)
    assert message in str(error.value)


@given(
    st.text(st.sampled_from("{}xy!:FdHPhW+?<>=^0#.,59 %fs"), max_size=14),
    st.sampled_from([None, "a", 3, -0.5]),
)
def test_any_format_works_or_is_refused(text, value):
    try:
        assert len(lines("{x" + text, (value, value))) == 1
    except FormatError as error:
        message = str(error)
        assert message


def test_control_characters_become_escapes():
    assert lines("{x}", "a\x1b[2J\n\x9b\u202eé") == [r"a\x1b[2J\n\x9b\u202eé"]
    assert lines("{notes}", {"\x9b": "\x1b"}) == [r'{"\x9b": "\u001b"}']
    assert printable("\udcff") == r"\udcff"
    assert printable_json('{"a":"\x9bé"}\n') == '{"a":"\\u009bé"}\n'


def test_a_bare_color_option_takes_no_operand():
    assert with_color_spelled_out(["-HL", "f1"]) == ["-HLalways", "f1"]
    assert with_color_spelled_out(["--color", "f1"]) == ["--color=always", "f1"]
    assert with_color_spelled_out(["--color", "never", "f1"]) == ["--color", "never", "f1"]
