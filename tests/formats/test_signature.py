"""J, and the key-value encoding of its header."""

import math
from base64 import b64encode
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pureflux.formats import keyvalue, signature
from pureflux.formats.errors import FormatError


@pytest.mark.parametrize(
    ("value", "field"),
    [
        ("/bin:/usr/bin", "s/bin:/usr/bin"),
        ("", "s"),
        ("ƒuzzybunny", "sƒuzzybunny"),
        (42, "i42"),
        (2**63 - 1, "i9223372036854775807"),
        (-(2**63), "i-9223372036854775808"),
        (3.0, "d3.000000"),
        (math.inf, "dinf"),
        (False, "bfalse"),
        (True, "btrue"),
        (datetime.fromtimestamp(1692370785, UTC), "t2023-08-18T14:59:45Z"),
    ],
)
def test_key_value_vectors(value, field):
    data = f"KEY\0{field}\0".encode()
    assert keyvalue.encode({"KEY": value}) == data
    decoded = keyvalue.decode(data)["KEY"]
    assert (decoded, type(decoded)) == (value, type(value))


@pytest.mark.parametrize(
    "data",
    [
        b"a\0i1",
        b"a\0",
        b"\0s\0",
        b"a\0\0",
        b"a\0i1\0a\0i2\0",
        b"a\0i1.0\0",
        b"a\0i9223372036854775808\0",
        b"a\0bTrue\0",
        b"a\0tZ\0",
        b"a\0s\xff\0",
        pytest.param(b"a\0s" + b"x" * 70_000 + b"\0", id="large"),
    ],
)
def test_bad_key_value_data(data):
    with pytest.raises(FormatError, match="key-value data"):
        keyvalue.decode(data)


@pytest.mark.parametrize("pairs", [{"": 1}, {"a": "b\0c"}, {"a": 2**63}])
def test_pairs_that_cannot_be_encoded(pairs):
    with pytest.raises(FormatError, match="cannot encode"):
        keyvalue.encode(pairs)


def wrap(mark="none", **changes):
    header = keyvalue.encode({"version": 1, "userid": 1000, "mechanism": "none"} | changes)
    return f"{b64encode(header).decode()}.e30=.{mark}"


def test_the_form_of_j():
    assert signature.sign_none(b"{}", 1000) == wrap()


@given(st.binary(), st.integers(0, 2**32 - 1))
def test_round_trip(payload, userid):
    signed = signature.unwrap(signature.sign_none(payload, userid))
    signature.verify_none(signed, userid)
    assert (signed.payload, signed.userid, signed.mechanism) == (payload, userid, "none")


@pytest.mark.parametrize(
    ("j", "message"),
    [
        ("a.b", "HEADER.PAYLOAD.SIGNATURE"),
        (wrap() + ".more", "HEADER.PAYLOAD.SIGNATURE"),
        ("é." * 2, "base64"),
        ("..none", "needs 'version'"),
        (wrap(version=2), "version must be 1"),
        (wrap(userid="1000"), "needs 'userid'"),
        (wrap(userid=0), "signed as user 0, but was sent by user 1000"),
        (wrap(mechanism="munge"), "signed with 'munge'"),
        (wrap("other"), "must be 'none'"),
    ],
)
def test_refusals(j, message):
    with pytest.raises(FormatError, match=message):
        signature.verify_none(signature.unwrap(j), 1000)
