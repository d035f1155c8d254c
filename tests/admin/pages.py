"""Reading the admin's pages as a user does."""

import html
import re
from urllib.parse import urlencode

from django.urls import reverse

from flows.models import Incident, ProcessDefinition, ProcessInstance, UserTask


def url(name, /, *args, **query):
    address = reverse(f"admin:flows_{name}", args=args)
    return f"{address}?{urlencode(query, doseq=True)}" if query else address


def text(response):
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", response.text)).split())


def said(response):
    return [str(message) for message in response.context["messages"]]


def hidden(response):
    """What the page's forms would send back unseen."""
    fields = {}
    for name, value in re.findall(r'<input type="hidden" name="([^"]+)"(?: value="([^"]*)")?', response.text):
        fields.setdefault(name, []).append(html.unescape(value))
    return fields


def confirm(client, address, **values):
    """Opens a confirmation, and returns a function that submits it."""
    page = client.get(address)
    assert page.status_code == 200
    return lambda **more: client.post(address, hidden(page) | values | more, follow=True)


def every_page():
    """By name, for a shop that has had a bad night and a second version of InvoiceDelivery."""
    old, new = ProcessDefinition.objects.filter(name="InvoiceDelivery").order_by("version")
    current = {definition.name: definition.pk for definition in ProcessDefinition.objects.current()}
    incident = Incident.objects.open().filter(step="mailCustomer").first()
    routed = Incident.objects.filter(resolution="routed").first()
    task = UserTask.objects.open().filter(step="decide").first()
    held = ProcessInstance.objects.filter(process="TenantProvisioning").last()
    lists = ("stalled", "retrying", "routed", "held", "overdue", "unfetched")
    return {
        "overview": url("overview"),
        "app-index": reverse("admin:app_list", args=["flows"]),
        **{name: url("incident_changelist", list=name) for name in lists},
        "incident": url("incident_change", incident.pk),
        "confirm": url("act", list="stalled", action="retry", group=incident.group, all=1),
        "confirm-cancel": url("act", list="instances", action="cancel", state="waiting", all=1),
        "instances": url("processinstance_changelist"),
        "instance-stalled": url("processinstance_change", incident.instance_id),
        "instance-routed": url("processinstance_change", routed.instance_id),
        "instance-waiting": url("processinstance_change", task.instance_id),
        "instance-held": url("processinstance_change", held.pk),
        "definitions": url("processdefinition_changelist"),
        "definition": url("processdefinition_change", old.pk),
        "definition-approval": url("processdefinition_change", current["InvoiceApproval"]),
        "definition-tenants": url("processdefinition_change", current["TenantProvisioning"]),
        "diff": url("processdefinition_diff", new.pk),
        "editor": url("processdefinition_edit", new.pk),
        "new-process": url("processdefinition_add"),
        "migrate": url("migrate", list="instances", definition=old.pk, state="live", all=1),
        "breakers": url("breaker_changelist"),
        "pause": url("control", do="pause", process="InvoiceDelivery"),
        "inbox": url("usertask_changelist"),
        "task": url("usertask_change", task.pk),
        "codes": url("codes"),
        "records": reverse("admin:shop_invoice_changelist"),
        "record": reverse("admin:shop_invoice_change", args=[incident.instance.record_key]),
    }
