"""The page of the messages that nothing has taken."""

from __future__ import annotations

from django.http import HttpResponse
from django.utils.translation import gettext as _

from flows import conf
from flows.admin.base import Viewer
from flows.admin.paging import page_of
from flows.admin.wording import span
from flows.operations import messages
from flows.operations.permissions import VIEW_MESSAGES


def listing(viewer: Viewer) -> HttpResponse:
    viewer.require(VIEW_MESSAGES)
    name, key = (viewer.request.GET.get(field, "") for field in ("name", "key"))
    keep = conf.setting("MESSAGE_KEEP")
    return viewer.render(
        "messages",
        "message",
        _("Messages"),
        page=page_of(viewer.request, messages.untaken(name=name, key=key)),
        totals=messages.untaken_by_name(),
        name=name,
        key=key,
        keep=None if keep is None else span(conf.seconds(keep)),
    )
