"""The base of every admin page: its URL, its permission check, and how it shows a refusal."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied
from django.db import transaction
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.response import TemplateResponse
from django.urls import URLPattern, path, reverse
from django.utils.http import url_has_allowed_host_and_scheme, urlencode
from django.utils.translation import gettext as _

from errorcodes import EngineError
from flows.db.primary import alias
from flows.operations.permissions import PAUSE, PUBLISH, VIEW_DEFINITIONS, VIEW_INCIDENTS, VIEW_INSTANCES, VIEW_MESSAGES

if TYPE_CHECKING:
    ModelAdmin = admin.ModelAdmin[Any]
else:
    ModelAdmin = admin.ModelAdmin

VIEW_ANY = (VIEW_INCIDENTS, VIEW_INSTANCES, VIEW_DEFINITIONS)


class Viewer:
    """Whoever is viewing a page: their request and admin site, with helpers for permissions, links and messages."""

    def __init__(self, site: admin.AdminSite, request: HttpRequest) -> None:
        self.site, self.request = site, request
        self.user: Any = request.user

    def may(self, *permissions: str) -> bool:
        """Whether the user has at least one of the permissions."""
        return any(self.user.has_perm(permission) for permission in permissions)

    def require(self, *permissions: str) -> None:
        if not self.may(*permissions):
            raise PermissionDenied

    def url(self, name: str, /, *args: Any, **query: Any) -> str:
        address = reverse(f"admin:flows_{name}", args=args, current_app=self.site.name)
        given = {key: value for key, value in query.items() if value not in (None, "")}
        return f"{address}?{urlencode(given, doseq=True)}" if given else address

    def errand(self, name: str, /, **query: Any) -> str:
        """Build the URL of another page, with a `next` parameter that returns the user to this one."""
        return self.url(name, **query, next=self.request.get_full_path())

    @property
    def origin(self) -> str:
        """The URL to return to: the request's `next` parameter if it is safe, or else a start page."""
        asked = self.request.GET.get("next", "")
        if asked.startswith("/") and asked.isprintable() and url_has_allowed_host_and_scheme(asked, None):
            return asked
        return self.url("overview") if self.may(*VIEW_ANY) else reverse("admin:index", current_app=self.site.name)

    def go_back(self) -> HttpResponse:
        return HttpResponseRedirect(self.origin)

    def say(self, text: str, level: int = messages.SUCCESS) -> None:
        messages.add_message(self.request, level, text)

    def say_refused(self, error: EngineError) -> None:
        self.say(refusal_text(error), messages.ERROR)

    def render(self, template: str, section: str, title: Any, /, **context: Any) -> TemplateResponse:
        self.request.current_app = self.site.name
        shared = {**self.site.each_context(self.request), "title": title, **self.navigation(section)}
        return TemplateResponse(self.request, f"admin/flows/{template}.html", shared | context)

    def navigation(self, current: str) -> dict[str, Any]:
        sections = [
            ("overview", _("Overview"), VIEW_ANY),
            ("incident_changelist", _("Stalled records"), (VIEW_INCIDENTS,)),
            ("processinstance_changelist", _("Instances"), (VIEW_INSTANCES,)),
            ("processdefinition_changelist", _("Definitions"), (VIEW_DEFINITIONS, PUBLISH)),
            ("breaker_changelist", _("Breakers and pauses"), (*VIEW_ANY, PAUSE)),
            ("message_changelist", _("Messages"), (VIEW_MESSAGES,)),
            ("usertask_changelist", _("Inbox"), ()),
            ("codes", _("Codes"), ()),
        ]
        links = [
            {"title": title, "url": self.url(name), "is_current": name.partition("_")[0] == current}
            for name, title, needed in sections
            if not needed or self.may(*needed)
        ]
        return {"viewer": self, "sections": links, "section": next((s for s in links if s["is_current"]), None)}


def refusal_text(error: EngineError) -> str:
    return _("%(message)s (code %(code)s)") % {"message": error.message, "code": error.code}


#: A page's URL pattern, its URL name after "flows_", and its view, which takes a Viewer.
Page = tuple[str, str, Callable[..., HttpResponse]]


class Pages(ModelAdmin):
    """A ModelAdmin that serves `pages` in place of the stock views, so that nobody edits or deletes our rows."""

    pages: Iterable[Page] = ()
    #: Any one of these permissions lists the model in the site's index. With none, every staff user has it.
    listed_for: tuple[str, ...] = ()

    def get_urls(self) -> list[URLPattern]:
        return [path(route, self._served(view), name=f"flows_{name}") for route, name, view in self.pages]

    def _served(self, view: Callable[..., HttpResponse]) -> Callable[..., HttpResponse]:
        def serve(request: HttpRequest, **kwargs: Any) -> HttpResponse:
            return view(Viewer(self.admin_site, request), **kwargs)

        # Opt out of ATOMIC_REQUESTS: operations open their own transactions, and a bulk one commits as it goes.
        return transaction.non_atomic_requests(using=alias())(self.admin_site.admin_view(serve))

    def has_module_permission(self, request: HttpRequest) -> bool:
        return self.has_view_permission(request)

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        if not self.listed_for:
            return self.admin_site.has_permission(request)
        return Viewer(self.admin_site, request).may(*self.listed_for)

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False
