import pytest
from hypothesis import given
from hypothesis import strategies as st

from pureflux.formats import idset
from pureflux.formats.errors import FormatError
from pureflux.formats.limits import MAX_ID

id_sets = st.sets(st.integers(0, 300))


@pytest.mark.parametrize(
    ("text", "members", "canonical"),
    [
        ("", [], ""),
        ("[]", [], ""),
        ("0", [0], "0"),
        ("1,2,3,5,6,42", [1, 2, 3, 5, 6, 42], "1-3,5-6,42"),
        ("[1-3,5-6,42]", [1, 2, 3, 5, 6, 42], "1-3,5-6,42"),
        (str(MAX_ID), [MAX_ID], str(MAX_ID)),
    ],
)
def test_vectors(text, members, canonical):
    mask = idset.decode(text)
    assert list(idset.ids(mask)) == members
    assert idset.encode(mask) == canonical


def test_brackets_go_around_two_or_more_ids():
    assert [idset.encode(mask, brackets=True) for mask in (0, 4, 6, 5)] == ["", "2", "[1-2]", "[0,2]"]


@given(id_sets)
def test_round_trip(members):
    mask = idset.from_ids(members)
    assert mask == sum(1 << member for member in members)
    assert idset.decode(idset.encode(mask)) == mask
    assert [member for run in idset.runs(mask) for member in run] == sorted(members)
    assert idset.decode(",".join(map(str, sorted(members)))) == mask


@given(id_sets, st.integers(0, 40))
def test_lowest(members, n):
    assert list(idset.ids(idset.lowest(idset.from_ids(members), n))) == sorted(members)[:n]


def test_a_large_scattered_set_round_trips():
    mask = idset.from_ids(range(0, 400_000, 2))
    assert idset.decode(idset.encode(mask)) == mask


def test_ranges_hold_ids_too_large_for_a_mask():
    assert idset.decode_ranges(f"5,{10**19}-{10**19 + 1}") == [range(5, 6), range(10**19, 10**19 + 2)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("3,1", "'1' is out of order"),
        ("1-3,3", "out of order"),
        ("2-1", "out of order"),
        ("01", "without its leading zero"),
        ("1,", "as in 0-3,7"),
        ("1, 2", "without spaces"),
        ("[1", "as in 0-3,7"),
        ("-1", "as in 0-3,7"),
        ("²", "as in 0-3,7"),
        (f"0-{MAX_ID + 1}", f"largest id allowed is {MAX_ID}"),
        pytest.param("9" * 5000, "at most 20 digits", id="huge"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(FormatError, match=message):
        idset.decode(text)


@pytest.mark.parametrize("member", [-1, MAX_ID + 1])
def test_ids_out_of_range_are_refused(member):
    with pytest.raises(FormatError, match=f"id {member} is not between"):
        idset.from_ids([1, member])
