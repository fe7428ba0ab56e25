import time
from datetime import date, datetime, timedelta

import pytest

from pureflux.cli.dates import parse_time
from pureflux.formats.errors import FormatError


def test_an_offset_counts_from_now():
    before = time.time()
    past, future = parse_time("-1.5h"), parse_time("+30s")
    assert before <= past + 5400 <= future - 30 <= time.time()


def test_timestamps_and_iso_dates():
    assert parse_time("1000.5") == 1000.5
    assert parse_time("2001-09-09T01:46:40Z") == 1e9
    assert parse_time("2021-06-21 06:00") == datetime(2021, 6, 21, 6).timestamp()


def test_phrases():
    assert parse_time("2021-06-21 6am") == datetime(2021, 6, 21, 6).timestamp()
    yesterday = datetime.fromtimestamp(parse_time("yesterday"))
    assert yesterday.time() == datetime.min.time()
    assert timedelta(days=1) <= date.today() - yesterday.date() <= timedelta(days=2)


@pytest.mark.parametrize("text", ["", "whenever", "nan", "-soon", "june " * 1000])
def test_other_text_is_refused(text):
    with pytest.raises(FormatError, match="invalid"):
        parse_time(text)
