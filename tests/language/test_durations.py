from datetime import datetime

import pytest

from flows.language.durations import Duration


@pytest.mark.parametrize(
    ("start", "text", "end"),
    [
        ("2030-03-30T09:00+01", "P1D", "2030-03-31T09:00+02"),
        ("2030-10-26T09:00+02", "P1D", "2030-10-27T09:00+01"),
        ("2030-03-30T09:00+01", "P1W", "2030-04-06T09:00+02"),
        ("2030-03-30T09:00+01", "P1M", "2030-04-30T09:00+02"),
        ("2030-03-30T09:00+01", "P1Y1M1W1D", "2031-05-08T09:00+02"),
        ("2030-03-30T09:00+01", "PT24H", "2030-03-31T10:00+02"),
        ("2030-10-26T09:00+02", "PT24H", "2030-10-27T08:00+01"),
        # Hours, and a part of a day, are exact and come last.
        ("2030-03-30T00:30+01", "P1DT2H", "2030-03-31T03:30+02"),
        ("2030-03-30T00:00+01", "P1.5D", "2030-03-31T13:00+02"),
        ("2030-10-27T02:30+01", "P0DT1M", "2030-10-27T02:31+01"),
        # That time of day is left out, or comes twice.
        ("2030-03-30T02:30+01", "P1D", "2030-03-31T03:30+02"),
        ("2030-10-26T02:30+02", "P1D", "2030-10-27T02:30+02"),
    ],
)
def test_days_and_longer_follow_the_sites_calendar(settings, start, text, end):
    settings.TIME_ZONE = "Europe/Berlin"
    began, ended = (datetime.fromisoformat(each).timestamp() for each in (start, end))
    assert Duration.parse(text).after(began) == ended
