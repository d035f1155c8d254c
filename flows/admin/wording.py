"""Lengths of time and names, as people read them."""

from __future__ import annotations

from django.utils.formats import number_format
from django.utils.text import camel_case_to_spaces, capfirst
from django.utils.translation import gettext as _


def span(seconds: float) -> str:
    """Format a duration in the largest unit that gives a useful figure, such as "250 ms", "1.5 s" or "3 d"."""
    if seconds < 1:
        return _("%s ms") % round(seconds * 1000)
    if seconds < 10 and round(seconds, 1) % 1:
        return _("%s s") % number_format(seconds, 1)
    for length, unit in ((86_400, _("%s d")), (3600, _("%s h")), (60, _("%s min"))):
        if seconds >= 2 * length or seconds == length:
            return unit % round(seconds / length)
    return _("%s s") % round(seconds)


def as_words(name: str) -> str:
    """Turn a name from a definition into words: "financeReview" becomes "Finance review"."""
    return str(capfirst(camel_case_to_spaces(name).replace("_", " ")))
