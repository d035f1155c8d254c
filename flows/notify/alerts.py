"""Tells people of a new open incident: through the log and the admins' mail."""

from __future__ import annotations

import logging
import threading
import time
from functools import partial
from typing import Any

from django.utils.log import AdminEmailHandler

from flows.engine.calls import timeouts
from flows.models import Incident

logger = logging.getLogger("flows")

#: An outage is one event, and not a mail for each record that it stalls.
_QUIET_SECONDS = 600
#: How long the dispatcher waits for that mail.
_MAILING_SECONDS = 1

_mailed_at: dict[str, float] = {}
_lock = threading.Lock()


def on_incident_opened(incident: Incident, **kwargs: Any) -> None:
    # The stored traceback and not the exception, whose own text and local variables may hold secrets.
    record = logger.makeRecord(
        logger.name,
        logging.ERROR,
        __file__,
        0,
        "%s has stalled with code %s: %s",
        (str(incident), incident.code, incident.message),
        exc_info=None,
        extra={"incident": incident.pk, "instance": incident.instance_id, "code": incident.code},
        sinfo=incident.traceback or None,
    )
    if logger.isEnabledFor(logging.ERROR):
        logger.handle(record)
        _mail_admins(record, incident.group)


def _mail_admins(record: logging.LogRecord, group: str) -> None:
    """Use the admin mail handlers of Django's logger, which our records do not reach, unless the site has its own."""
    if _mailers(logger) or _mailers(logging.root) or not _is_first_of_its_group(group):
        return
    # The mail server may be the very thing that is down.
    for handler in _mailers(logging.getLogger("django")):
        timeouts.in_background(partial(handler.handle, record), wait=_MAILING_SECONDS)


def _is_first_of_its_group(group: str) -> bool:
    with _lock:
        now = time.monotonic()
        # A time that is still to come was read while a test had set the clock.
        for stale in [key for key, at in _mailed_at.items() if not 0 <= now - at < _QUIET_SECONDS]:
            del _mailed_at[stale]
        is_first = group not in _mailed_at
        _mailed_at.setdefault(group, now)
    return is_first


def _mailers(source: logging.Logger) -> list[logging.Handler]:
    return [handler for handler in source.handlers if isinstance(handler, AdminEmailHandler)]
