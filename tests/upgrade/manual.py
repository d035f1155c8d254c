"""Tests of a release's manual, which `examples.check` runs with RELEASE_FOLDER set."""

import json
import shlex
from types import ModuleType, SimpleNamespace
from urllib.parse import urlsplit

import pytest
from django.contrib import admin
from django.contrib.admin.views.decorators import staff_member_required
from django.contrib.auth.models import Group
from django.core.management import call_command, load_command_class
from django.db import transaction
from django.urls import include, path
from drf_spectacular.views import SpectacularAPIView

import errorcodes
import flows
from flows.models import ProcessDefinition, ProcessInstance, UserTask
from flows.testing import advance
from tests import test_manual
from tests.newcomer.pages import PAGES, blocks
from tests.shop.models import Invoice, Payment
from tests.support import fresh, publish

pytestmark = pytest.mark.django_db
run_page = test_manual.run_page


def released_tests():
    """The release's own tests of its pages, since today's follow today's pages. They get today's fixtures."""
    file = PAGES / "tests/test_manual.py"
    # Only its fixture needs this module, which is private and may have moved.
    source = file.read_text("utf-8").replace("from flows.registry import registry", "")
    exec(compile(source, file, "exec"), names := {"__file__": str(file)})
    tests = {name: test for name, test in names.items() if name.startswith("test_")}
    assert tests
    return tests


globals().update(released_tests())


def typed(page, program):
    """Each use of a program in the page's terminal sessions: its arguments, and the line printed after it."""
    sessions = "".join(block.text for block in blocks(page) if block.language == "console")
    lines = sessions.replace("\\\n", "").splitlines()
    return [
        (shlex.split(line.removeprefix(f"$ {program}").partition(" < ")[0]), following)
        for line, following in zip(lines, [*lines[1:], ""], strict=True)
        if line.startswith(f"$ {program}")
    ]


def use_urls(settings, urlpatterns):
    urls = ModuleType("urls")
    urls.urlpatterns = urlpatterns
    settings.ROOT_URLCONF = urls


@pytest.mark.parametrize("page", ["language.md", "failures.md"])
def test_definitions_are_published(run_page, delegate, page):
    for name in ("score_customer", "charge_card", "reserve_stock", "release_stock"):
        delegate(name)
    run_page(page)
    assert ProcessDefinition.objects.count() == len(blocks(f"docs/{page}"))


def test_external_workers(run_page, admin_client):
    run_page("external-workers.md", TokenAuthentication=object)
    invoice = Invoice.objects.create()
    advance()

    def post(call, **body):
        return admin_client.post(f"/api/flows/engine-rest/external-task/{call}", body, "application/json")

    topics = [{"topicName": "charge-card", "lockDuration": 60_000}]
    (task,) = post("fetchAndLock", workerId="w", maxTasks=1, topics=topics).json()
    variables = {name: variable["value"] for name, variable in task["variables"].items()}
    assert variables == {"recordKey": str(invoice.pk), "currency": "EUR"} and task["activityInstanceId"]
    post(f"{task['id']}/complete", workerId="w", variables={"receipt": {"value": "R-1"}})
    assert fresh(invoice).status == "paid"


@pytest.mark.django_db(transaction=True)
def test_error_codes(run_page, settings):
    partner = SimpleNamespace(charge=lambda total, key: SimpleNamespace(busy=False, declined=True))
    names = run_page("error-codes.md", partner=partner, transaction=transaction, Payment=Payment, invoice_id=404)
    settings.REST_FRAMEWORK = names["REST_FRAMEWORK"]
    call_command("check")
    assert errorcodes.is_retryable(names["PARTNER_BUSY"]) and not Payment.objects.exists()
    publish("charge: delegate: charge, onError: end")
    instance = flows.start("Flow", Invoice.objects.create())
    advance()
    assert instance.incidents.get().code == 22002


@pytest.mark.parametrize("page", ["settings.md", "production.md"])
def test_settings_pass_the_checks(run_page, settings, page):
    names = run_page(page, INSTALLED_APPS=[], DATABASES={"default": {}})
    settings.FLOWS, settings.Q_CLUSTER = names["FLOWS"], names["Q_CLUSTER"]
    call_command("check", tags=["flows"], fail_level="WARNING")


def test_the_admin(run_page, settings, admin_client, monkeypatch):
    # The example registers Invoice, which the tests' own site has already.
    monkeypatch.setattr(admin.sites, "site", own := admin.AdminSite())
    names = run_page("operating.md", Invoice=Invoice)
    use_urls(settings, [path("admin/", own.urls), path("operations/", names["site"].urls)])
    Invoice.objects.create(number="A-1")
    assert "A-1" in admin_client.get("/admin/shop/invoice/").text
    assert admin_client.get("/operations/flows/incident/").status_code == 200


def test_rest_requests(run_page, settings, admin_client):
    given = {"staff_member_required": staff_member_required, "SpectacularAPIView": SpectacularAPIView}
    use_urls(settings, run_page("rest.md", urlpatterns=[], path=path, include=include, **given)["urlpatterns"])
    for step in ("send", "deliver"):
        publish(f"{step}: delegate: noop", name="InvoiceDelivery", head="record: Invoice\nvars: [{name: region}]")
    Group.objects.create(name="clerks")
    publish(
        "review userTask: assignee: clerks, form: Review, setField: status, value: approved",
        forms="{name: Review, forEntity: Invoice, editable: [total], actions: [approve]}",
    )
    flows.start("Flow", Invoice.objects.create(pk=17, total=5))
    advance()
    UserTask.objects.update(id=7)

    statuses = []
    for words, printed in typed("docs/rest.md", "curl -u"):
        _user, address, *rest = words
        options, address = dict(zip(rest[::2], rest[1::2], strict=True)), urlsplit(address)
        answer = admin_client.generic(
            "POST" if "--json" in options else "GET",
            f"{address.path}?{address.query}",
            options.get("--json", ""),
            "application/json",
            headers=dict([options["-H"].split(": ")] if "-H" in options else []),
        )
        statuses.append(answer.status_code)
        if printed.startswith("{"):
            assert json.loads(printed).keys() <= answer.json().keys()
    assert statuses == [200, 200, 201, 200, 409]
    assert ProcessInstance.objects.get(process="InvoiceDelivery").visible_vars == {"region": "eu"}


@pytest.mark.parametrize("words", [words for words, _ in typed("docs/commands.md", "manage.py flows")], ids=" ".join)
def test_command_lines_are_accepted(words):
    parser = load_command_class("flows", "flows").create_parser("manage.py", "flows")
    assert parser.parse_known_args(words)[1] == []
