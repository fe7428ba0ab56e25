import pytest
from hypothesis import given
from hypothesis import strategies as st

from pureflux.formats import fluid
from pureflux.formats.errors import FormatError
from pureflux.formats.fluid_emoji import EMOJI


@pytest.mark.parametrize(
    ("id", "form", "text"),
    [
        (6731191091817518, "dec", "6731191091817518"),
        (6731191091817518, "f58", "ƒuZZybuNNy"),
        (6731191091817518, "f58plain", "fuZZybuNNy"),
        (6731191091817518, "hex", "0x17e9fb8df16c2e"),
        (6731191091817518, "dothex", "0017.e9fb.8df1.6c2e"),
        (6731191091817518, "kvs", "job.0017.e9fb.8df1.6c2e"),
        (6731191091817518, "words", "reform-remote-galileo--heart-package-academy"),
        (6731191091817518, "emoji", "👩💅📓😸👑🚓"),
        (0xEDAF97D000000, "f58", "ƒZemgA8Bzf"),
        (0xEDAF97D000000, "words", "random-idea-yoyo--sugar-printer-academy"),
        (0, "f58", "ƒ1"),
        (0, "emoji", "😃"),
        (576, "emoji", "😄😃"),
        (2**64 - 1, "f58", "ƒjpXCZedGfVQ"),
        (2**64 - 1, "emoji", "🚹💗💧👗😷📷📚"),
    ],
)
def test_vectors(id, form, text):
    assert fluid.encode(id, form) == text
    assert fluid.decode(f" {text}\n") == id


@given(st.integers(0, 2**64 - 1), st.sampled_from(fluid.FORMS))
def test_round_trip(id, form):
    assert fluid.decode(fluid.encode(id, form)) == id


def test_the_emoji_are_576_distinct_digits_of_four_bytes():
    assert len(set(EMOJI)) == len(EMOJI) == 576
    assert {digit.encode()[:2] for digit in EMOJI} == {b"\xf0\x9f"}


@pytest.mark.parametrize(
    "text",
    [
        "",
        "f",
        "ƒ0",
        "0x",
        "1.2",
        "-1",
        "1_0",
        "٣",
        str(2**64),
        "ƒjpXCZedGfVR",
        "a-b-c--d-e-f",
        "yoyo-yoyo",
        "9" * 99,
    ],
)
def test_refusals(text):
    with pytest.raises(FormatError, match="invalid job id"):
        fluid.decode(text)


def test_an_unknown_form_gets_a_suggestion():
    with pytest.raises(FormatError, match="did you mean 'words'"):
        fluid.encode(1, "word")


def test_the_fields_of_an_id():
    first, second = fluid.Generator(5).take(1000, 2)
    assert (first, second) == (1000 << 24 | 5 << 10, 1000 << 24 | 5 << 10 | 1)
    assert fluid.timestamp(first) == 1000


@given(
    st.integers(0, 3),
    st.builds(
        lambda ms, g, n: ms << 24 | g << 10 | n, st.integers(0, 3), st.integers(0, 3), st.integers(0, 1023)
    ),
    st.lists(st.tuples(st.integers(0, 5), st.integers(0, 1500)), max_size=4),
)
def test_ids_increase_whatever_the_clock_does(generator_id, last, requests):
    generator = fluid.Generator(generator_id, last)
    ids = [id for elapsed, n in requests for id in generator.take(elapsed, n)]
    assert len(ids) == sum(n for _, n in requests)
    assert [last, *ids] == sorted({last, *ids})
    assert all(id >> 10 & 0x3FFF == generator_id for id in ids)


def test_ids_run_out_rather_than_wrap():
    with pytest.raises(FormatError, match="run out"):
        fluid.Generator(0).take(2**40 - 1, 1025)
