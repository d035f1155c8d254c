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
    has_months: bool = False

    @classmethod
    def parse(cls, text: str) -> Duration:
        has_months = isinstance(isodate.parse_duration(text), isodate.Duration)
        return cls(text=text, seconds=conf.seconds(text), has_months=has_months)

    def after(self, instant: float) -> float:
        """The Unix time this long after `instant`. Months and years follow the site's calendar."""
        if not self.has_months:
            return instant + self.seconds
        start = datetime.fromtimestamp(instant, timezone.get_default_timezone())
        return float((start + isodate.parse_duration(self.text)).timestamp())
