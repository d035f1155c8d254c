"""The only code that knows django-q2: shifts, wake-ups and the sweep."""
