"""Positive ISO 8601 durations."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime

import isodate
from django.utils import timezone

from flows import conf


@dataclass(frozen=True, kw_only=True)
class Duration:
    text: str
    #: Its length, with a month as 30 days.
    seconds: float
    #: Its years, months and whole days, which follow the calendar. None if it has none.
    calendar: isodate.Duration | None = None

    @classmethod
    def parse(cls, text: str) -> Duration:
        dated = text.partition("T")[0]
        given = isodate.parse_duration("P0D" if dated == "P" else dated, as_timedelta_if_possible=False)
        whole = {"years": given.years, "months": given.months, "days": given.days}
        calendar = isodate.Duration(**whole) if any(whole.values()) else None
        return cls(text=text, seconds=conf.seconds(text), calendar=calendar)

    def after(self, instant: float) -> float:
        """The Unix time this long after `instant`. A day keeps the site's time of day, and what is left is exact."""
        if self.calendar is None:
            return instant + self.seconds
        day: datetime = datetime.fromtimestamp(instant, timezone.get_default_timezone()) + self.calendar
        return day.timestamp() + (self.seconds - conf.seconds(self.calendar))
