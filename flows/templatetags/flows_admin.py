"""Tags and filters of the admin's own templates.

Django imports every tag library, on sites without the admin too, so the admin's modules are imported on use.
"""

from __future__ import annotations

from datetime import datetime
from typing import Any

from django import template
from django.urls import reverse
from django.utils import formats, timezone
from django.utils.html import format_html
from django.utils.translation import gettext as _

import errorcodes
from flows.db import clock

register = template.Library()


@register.filter
def number(value: int) -> str:
    from flows.admin import paging

    return paging.number(value)


@register.filter
def span(seconds: float) -> str:
    from flows.admin import wording

    return wording.span(seconds)


@register.filter
def as_words(name: str) -> str:
    from flows.admin import wording

    return wording.as_words(name)


@register.filter
def relative(moment: datetime) -> str:
    """Such as "5 min ago", with the exact time as its tooltip."""
    ago = clock.now() - clock.instant(moment)
    text = _("just now") if abs(ago) < 1 else (_("%s ago") if ago > 0 else _("in %s")) % span(round(abs(ago)))
    exact = formats.date_format(timezone.localtime(moment) if moment.tzinfo else moment, "Y-m-d H:i:s T")
    return format_html('<time datetime="{}" title="{}">{}</time>', moment.isoformat(), exact, text)


@register.simple_tag(takes_context=True)
def error_code(context: template.RequestContext, code: int | None, verdict: bool = True) -> str:
    """A code, linked to its entry in the glossary, and whether that calls a retry safe."""
    if code is None:
        return ""
    entry = errorcodes.describe(code)
    glossary = reverse("admin:flows_codes", current_app=context.request.current_app)
    link = format_html(
        '<a class="flows-code" href="{}#code-{}" title="{}"><b>{}</b> {}</a>',
        glossary,
        str(code) if entry else "other",
        entry.description if entry else "",
        str(code),
        entry.name if entry else "",
    )
    if not verdict:
        return link
    if errorcodes.is_retryable(code):
        return format_html('{} <span class="flows-verdict is-safe">{}</span>', link, _("safe to retry"))
    return format_html('{} <span class="flows-verdict">{}</span>', link, _("check before retrying"))


@register.simple_tag(takes_context=True)
def errand(context: template.RequestContext, name: str, **query: Any) -> str:
    return str(context["viewer"].errand(name, **query))


@register.simple_tag(takes_context=True)
def flows_overview(context: template.RequestContext) -> dict[str, Any]:
    """The overview's figures, for the app's index page, which the site serves itself."""
    from django.contrib.admin.sites import all_sites

    from flows.admin import base, overview

    site = next(site for site in all_sites if site.name == context.request.current_app)
    viewer = base.Viewer(site, context.request)
    return viewer.navigation("overview") | (overview.figures(viewer) if viewer.may(*base.VIEW_ANY) else {})
