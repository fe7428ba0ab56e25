import pytest
from hypothesis import given
from hypothesis import strategies as st

from pureflux.formats import hostlist
from pureflux.formats.errors import FormatError
from pureflux.formats.limits import MAX_HOSTS


@pytest.mark.parametrize(
    ("text", "hosts"),
    [
        ("", ""),
        ("foox,fooy,fooz", "foox fooy fooz"),
        ("[1-3,5-6]", "1 2 3 5 6"),
        ("foo[1-5]", "foo1 foo2 foo3 foo4 foo5"),
        ("foo[0-4]-eth2", "foo0-eth2 foo1-eth2 foo2-eth2 foo3-eth2 foo4-eth2"),
        ("foo1,foo1,foo1", "foo1 foo1 foo1"),
        ("[00-02]", "00 01 02"),
        ("[00-2]", "00 01 02"),
        ("foo[1,1,2,1]", "foo1 foo1 foo2 foo1"),
        ("[005,4,11-13]", "005 004 011 012 013"),
        ("n[10,09]", "n10 n09"),
        (" a b[1-2]\r\nc,,d,", "a b1 b2 c d"),
    ],
)
def test_expansion(text, hosts):
    assert hostlist.expand(text) == hosts.split()
    assert hostlist.count(text) == len(hosts.split())


@pytest.mark.parametrize(
    "text",
    [
        "",
        "login",
        "node7",
        "gpu[0-2]-ib",
        "foo[0-4]-eth2",
        "n[1-3,5],m[01-02],x",
        "n[8-11]",
        "n[098-101]",
        "n[3,2,1]",
        "n[1,1-2]",
        "n01,n1",
        "r1n[1-2],r2n[1-2]",
        "10.0.0.[1-3]",
        "a,a",
    ],
)
def test_compression(text):
    assert hostlist.compress(hostlist.expand(text)) == text


@given(
    st.lists(
        st.text("ab-0019", min_size=1, max_size=4) | st.from_regex(r"n0?[0-9]{1,2}(-e1)?", fullmatch=True)
    )
)
def test_round_trip(hosts):
    assert hostlist.expand(hostlist.compress(hosts)) == hosts


def test_the_largest_list_is_counted_without_being_expanded():
    assert hostlist.count(f"n[1-{MAX_HOSTS}]") == MAX_HOSTS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("n[1-2", r"column 2 .*needs a '\]'"),
        ("n1]", r"column 3 .*has no '\['"),
        ("n[1,x]", "column 5 .*as in node"),
        ("n[]", "column 3"),
        ("n[3-1]", "write 1-3"),
        ("r[1-2]n[1-2]", "column 8 .*one pair of brackets"),
        ("nö", "printable ASCII"),
        (f"n[0-{MAX_HOSTS}]", "limit"),
        ("n[0-99999999999999999999]", "limit"),
        ("n" * 256, "at most 255 characters"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(FormatError, match=message):
        hostlist.expand(text)
