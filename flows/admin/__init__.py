"""The operator's pages and the inbox, and `FlowAdminMixin` for a record's own ModelAdmin."""

from __future__ import annotations

from django.contrib import admin

from flows import models
from flows.admin import bulk, controls, definitions, editor, instances, migration, overview, tasks, trouble, untaken
from flows.admin.base import VIEW_ANY, Pages
from flows.admin.mixin import FlowAdminMixin
from flows.operations.permissions import PAUSE, PUBLISH, VIEW_DEFINITIONS, VIEW_INCIDENTS, VIEW_INSTANCES, VIEW_MESSAGES

__all__ = ["FlowAdminMixin", "register"]


class IncidentAdmin(Pages):
    listed_for = (VIEW_INCIDENTS,)
    pages = [
        ("", "incident_changelist", trouble.listing),
        ("<int:object_id>/change/", "incident_change", trouble.incident),
        ("codes/", "codes", overview.codes),
    ]


class ProcessInstanceAdmin(Pages):
    listed_for = (VIEW_INSTANCES,)
    pages = [
        ("", "processinstance_changelist", instances.listing),
        ("<int:object_id>/change/", "processinstance_change", instances.detail),
        ("overview/", "overview", overview.page),
        ("act/", "act", bulk.act),
        ("migrate/", "migrate", migration.migrate),
    ]


class ProcessDefinitionAdmin(Pages):
    listed_for = (VIEW_DEFINITIONS, PUBLISH)
    pages = [
        ("", "processdefinition_changelist", definitions.listing),
        ("add/", "processdefinition_add", editor.edit),
        ("<int:object_id>/change/", "processdefinition_change", definitions.detail),
        ("<int:object_id>/diff/", "processdefinition_diff", definitions.diff),
        ("<int:object_id>/edit/", "processdefinition_edit", editor.edit),
    ]


class BreakerAdmin(Pages):
    listed_for = (*VIEW_ANY, PAUSE)
    pages = [("", "breaker_changelist", controls.listing), ("control/", "control", controls.control)]


class MessageAdmin(Pages):
    listed_for = (VIEW_MESSAGES,)
    pages = [("", "message_changelist", untaken.listing)]


class UserTaskAdmin(Pages):
    pages = [("", "usertask_changelist", tasks.inbox), ("<int:object_id>/change/", "usertask_change", tasks.detail)]


def register(site: admin.AdminSite) -> None:
    """Add all the pages to an admin site. The default site has them already."""
    for model, pages in (
        (models.Incident, IncidentAdmin),
        (models.ProcessInstance, ProcessInstanceAdmin),
        (models.ProcessDefinition, ProcessDefinitionAdmin),
        (models.Breaker, BreakerAdmin),
        (models.Message, MessageAdmin),
        (models.UserTask, UserTaskAdmin),
    ):
        if not site.is_registered(model):
            site.register(model, pages)


register(admin.site)
