"""Durations, sizes and counts."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pureflux.formats import count, duration, size
from pureflux.formats.errors import FormatError
from pureflux.formats.limits import MAX_COUNT


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("2ms", 0.002),
        ("0.1s", 0.1),
        ("30", 30),
        ("1.2h", 4320),
        ("5m", 300),
        ("0s", 0),
        ("5d", 432000),
        ("inf", math.inf),
        ("INF", math.inf),
        ("infinity", math.inf),
        ("1e3", 1000),
        (".5m", 30),
        ("+2.", 2),
        ("0x1p4m", 960),
    ],
)
def test_duration_vectors(text, seconds):
    assert duration.decode(text) == seconds


@pytest.mark.parametrize(
    "text", ["", "s", "-1", "nan", "infs", "1H", "1 h", "1h30m", "1:30", "1_0", "1e999", "0x1p9999"]
)
def test_bad_durations(text):
    with pytest.raises(FormatError, match="invalid duration"):
        duration.decode(text)


def test_durations_are_written_in_a_natural_unit():
    written = [duration.encode(seconds) for seconds in (0, 0.25, 59, 90, 100, 3600, 4320, 86400, math.inf)]
    assert written == ["0s", "0.25s", "59s", "1.5m", "100s", "1h", "1.2h", "1d", "inf"]


@given(st.floats(min_value=0))
def test_duration_round_trip(seconds):
    assert duration.decode(duration.encode(seconds)) == seconds


@pytest.mark.parametrize(
    "text", ["2G", "2g", "2GB", "2gb", "2GiB", "2 Gib", "2048", "2048M", "2.0G", "2147483648B"]
)
def test_spellings_of_a_size(text):
    assert size.decode(text, "M") == 2 << 30


def test_fractions_of_a_byte_round_up():
    assert (size.decode("1.5K", "B"), size.decode(".001K", "B")) == (1536, 2)


def test_units():
    assert [size.unit_bytes(unit) for unit in ("b", "kB", "TiB", "W", "", "iB")] == [
        1,
        1024,
        1 << 40,
        *[None] * 3,
    ]


@pytest.mark.parametrize("text", ["", "G", ".", "-1G", "1X", "1e3", "1,5G", "9" * 30, "8192P"])
def test_bad_sizes(text):
    with pytest.raises(FormatError, match="invalid size"):
        size.decode(text, "M")


def test_sizes_are_written_in_a_natural_unit():
    assert [size.encode(n) for n in (0, 1000, 1536, 4 << 30, 1025 << 20)] == [
        "0B",
        "1000B",
        "1.5K",
        "4G",
        "1025M",
    ]


@given(st.integers(0, 1 << 20), st.integers(0, 40))
def test_size_round_trip(number, shift):
    assert size.decode(size.encode(number << shift), "B") == number << shift


@pytest.mark.parametrize(
    ("value", "accepted", "maximum"),
    [
        (4, [4], 4),
        ("4", [4], 4),
        ("1-4", [1, 2, 3, 4], 4),
        ("1-4:1:+", [1, 2, 3, 4], 4),
        ("1-6:2", [1, 3, 5], 5),
        ("[1-4:2:*]", [1, 2, 4], 4),
        ("2-99:2:^", [2, 4, 16], 16),
        ("[98+]", [98, 99, 100], None),
        ("3+:3:*", [3, 9, 27, 81], None),
        ("4,9,16,25", [4, 9, 16, 25], 25),
        ("[1-2,3,7-8]", [1, 2, 3, 7, 8], 8),
        ({"min": 99}, [99, 100], None),
        ({"min": 2, "max": 4}, [2, 3, 4], 4),
        ({"min": 2, "max": 20, "operator": "*", "operand": 2}, [2, 4, 8, 16], 16),
    ],
)
def test_counts(value, accepted, maximum):
    parsed = count.parse(value)
    assert (parsed.minimum, parsed.maximum, parsed.fixed) == (accepted[0], maximum, accepted == [maximum])
    assert [n for n in range(101) if n in parsed] == accepted
    for n in range(101):
        assert parsed.largest_within(n) == max((a for a in accepted if a <= n), default=None)
    assert count.parse(str(parsed)) == parsed


def test_equal_counts_are_one_key():
    assert len({count.parse(value) for value in (2, "2", "2-2", "2-3:2", {"min": 2, "max": 2})}) == 1


def test_a_huge_power_is_not_computed():
    assert count.parse(f"2+:{MAX_COUNT}:^").largest_within(MAX_COUNT) == 2


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (0, "1 or more, not 0"),
        (True, "true is not a count"),
        (1.5, "1.5 is not a count"),
        (MAX_COUNT + 1, "at most"),
        ("", "not a count"),
        ("0-3", "min must be"),
        ("0,2", "1 or more"),
        ("010", "leading zero"),
        ("4-2", r"max \(2\) must be at least min \(4\)"),
        ("1-4:0", "operand must be"),
        ("1-4:1:*", "operand must be at least 2"),
        ("1-4:2:^", "min must be at least 2"),
        ("1-4:2:/", "not a count"),
        ({"max": 2}, "needs 'min'"),
        ({"min": 1, "mx": 2}, "did you mean 'max'"),
        ({"min": 1, "operator": "+"}, "together"),
        ({"min": 1, "operator": [], "operand": 1}, "operator must be"),
    ],
)
def test_bad_counts(value, message):
    with pytest.raises(FormatError, match=message):
        count.parse(value)
