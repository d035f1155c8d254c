"""The system checks. A test with no `db` fixture also shows that no query is made."""

import re
from datetime import timedelta
from pathlib import Path

import pytest
from django.contrib.admin import AdminSite
from django.core import checks
from django.db import connection, connections
from django.urls import path as url

import flows
from flows import conf
from flows.checks import options
from flows.management.subcommands import SUBCOMMANDS
from flows.models import UserTask
from flows.registry import registry
from tests.commands.writing import definition, saved
from tests.shop.models import Customer, Invoice, InvoiceProxy, Order, Payment, Recipient
from tests.support import postgres_only

ROOT = Path(__file__).parents[2]


def found(databases=()):
    messages = checks.run_checks(tags=["flows"], databases=databases)
    return [f"{message.id} {message.msg} {message.hint}" for message in messages]


def assert_reported(*words):
    (message,) = found()
    assert all(word in message for word in words), message


def test_the_test_site_passes():
    assert found() == []


@pytest.mark.parametrize(
    "app", ["django_q", "rest_framework", "errorcodes", "django.contrib.auth", "django.contrib.contenttypes"]
)
def test_a_missing_app(settings, app):
    settings.INSTALLED_APPS = [each for each in settings.INSTALLED_APPS if each not in (app, "django.contrib.admin")]
    assert_reported("E001", f'Add "{app}"')


@pytest.mark.parametrize(
    ("cluster", "words"),
    [
        (None, "E002"),
        ({"timeout": 60}, "chooses no broker"),
        ({"orm": "queue"}, "'queue', which is not a database"),
        ({"orm": "default", "sync": True}, "W001"),
    ],
)
def test_a_mistaken_cluster(settings, cluster, words):
    settings.Q_CLUSTER = cluster
    assert_reported(words)


@pytest.mark.parametrize("cluster", [{"redis": {}}, {"django_redis": "default"}, {"broker_class": "site.Broker"}])
def test_any_broker_will_do(settings, cluster):
    settings.Q_CLUSTER = cluster
    assert found() == []


@pytest.mark.parametrize(
    ("vendor", "given", "ids"),
    [
        ("mysql", {}, ["flows.E005"]),
        ("sqlite", {}, ["flows.E006"]),
        ("sqlite", {"transaction_mode": "DEFERRED"}, ["flows.E006"]),
        ("sqlite", {"transaction_mode": "immediate"}, []),
        ("postgresql", {"isolation_level": 2}, []),
        ("postgresql", {"isolation_level": 3}, ["flows.W002"]),
        ("postgresql", {"isolation_level": 4}, ["flows.W002"]),
    ],
)
def test_the_databases_settings(monkeypatch, vendor, given, ids):
    monkeypatch.setattr(connections["default"], "vendor", vendor)
    monkeypatch.setitem(connection.settings_dict, "OPTIONS", given)
    assert [message.split()[0] for message in found()] == ids


def test_an_old_sqlite_is_refused(monkeypatch):
    monkeypatch.setattr(connections["default"], "vendor", "sqlite")
    monkeypatch.setattr(connection.features, "can_return_columns_from_insert", False)
    (message,) = found()
    assert "E005" in message and "SQLite 3.35" in message


@postgres_only
def test_the_servers_own_isolation_level(db):
    assert found(databases=["default"]) == []
    with connection.cursor() as cursor:
        cursor.execute("SET LOCAL default_transaction_isolation = 'serializable'")
    (message,) = found(databases=["default"])
    assert "W002" in message and "'serializable'" in message


class InvoicesElsewhere:
    def db_for_write(self, model, **hints):
        return "archive" if model is Invoice else None


def test_a_record_on_another_database(settings):
    settings.DATABASE_ROUTERS = [InvoicesElsewhere()]
    assert_reported("E007", "shop.Invoice", "'archive'")


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (None, "FLOWS cannot be None"),
        ({"TIMELIMIT": "PT1M"}, 'Did you mean "TIME_LIMIT"?'),
        ({"keep": "P1D"}, 'Did you mean "KEEP"?'),
        ({7: 1}, "Its keys are CLUSTER"),
        *(({"LEASE": bad}, 'FLOWS["LEASE"]') for bad in (30, "30s", "", "PT0S", "-PT1S", [], None, "P99999999999D")),
        ({"KEEP": timedelta(days=-1)}, "None, or a duration"),
        ({"STEP_LIMIT": True}, "a whole number, 1 or more"),
        ({"DEFAULT_RETRY": None}, "count, every"),
        ({"DEFAULT_RETRY": {"count": -1}}, 'FLOWS["DEFAULT_RETRY"]["count"] cannot be -1'),
        ({"DEFAULT_RETRY": {"backoff": 2}}, "has no key 'backoff'"),
        ({"BREAKERS": ["mail"]}, "a dict by breaker name"),
        ({"BREAKERS": {"failures": 3}}, "Give a dict with any of the keys"),
        ({"BREAKERS": {"mail": {"probe_after": "PT1S"}}}, 'Did you mean "probeAfter"?'),
        ({"BREAKERS": {"mail": {"failures": 0}}}, 'FLOWS["BREAKERS"]["mail"]["failures"]'),
        ({"CONFIG": "BILLING_ADDRESS"}, "Give a list"),
        ({"CONFIG": ["BILLING_ADRESS"]}, 'Did you mean "BILLING_ADDRESS"?'),
        ({"PERMISSION_CLASS": "tests.shop.Nope"}, "Loading this one failed"),
        ({"PERMISSION_CLASS": "builtins.dict"}, "permission class"),
        *(({"APP_URL": bad}, "absolute") for bad in ("shop.example", "/shop", "https://", "https://a:b", None)),
    ],
)
def test_a_mistaken_setting(settings, folder, given, words):
    saved(folder / "flow.yaml", definition())
    settings.FLOWS = given
    assert_reported(words)


@pytest.mark.parametrize(
    "given",
    [
        {**conf.DEFAULTS, "BREAKERS": {"mail": dict(conf.BREAKER_DEFAULTS)}},
        {"KEEP": "P1Y6M", "LEASE": timedelta(seconds=5), "DEFAULT_RETRY": {"count": 0}},
        {"APP_URL": "http://localhost:8000/shop/", "PERMISSION_CLASS": "rest_framework.permissions.IsAdminUser"},
    ],
)
def test_good_settings_pass(settings, given):
    settings.FLOWS = given
    assert found() == []


def test_two_functions_under_one_name():
    flows.delegate(name="noop")(print)
    assert_reported("E010", "tests.shop.flows.noop", "builtins.print")


@pytest.mark.parametrize(
    ("model", "status", "words"),
    [
        (Customer, "new", "shop.customer is not registered"),
        (Recipient, "new", "no status"),
        (Invoice, "Sent", "The choices of status are 'draft'"),
        (Payment, 1, "as status holds it: '1'"),
    ],
)
def test_a_gate_that_would_never_run(model, status, words):
    flows.gate(model, status=status)(print)
    assert_reported("E011", words)


@pytest.mark.parametrize(("model", "status"), [(InvoiceProxy, Invoice.Status.SENT), (Payment, "any"), (Order, "Paid")])
def test_a_good_gate_passes(model, status):
    flows.gate(model, status=status)(print)
    assert found() == []


def test_a_lifecycle_names_only_choices(monkeypatch):
    monkeypatch.setattr(registry, "models", dict(registry.models))
    registry.add_model(Invoice, lifecycle={"draft": ["isued", "void"], "isued": "paid"})
    assert_reported("E012", "'isued'", "'issued'")


def test_an_apps_invalid_file(folder):
    saved(folder / "good.yaml", definition(name="Good"))
    saved(folder / "bad.yaml", definition("delegate: nope"))
    assert_reported("E013", "nope")


@pytest.mark.parametrize("link", ["inboxUrl", "recordUrl"])
def test_a_link_with_no_page_to_lead_to(settings, folder, run, link):
    path = saved(folder / "flow.yaml", definition(f'notify: {{to: a@b.example, subject: Hi, body: "{{{link}}}"}}'))
    site = AdminSite()
    site.register([Invoice, UserTask])
    settings.ROOT_URLCONF = (url("admin/", site.urls),)
    assert found() == []
    settings.ROOT_URLCONF = (url("admin/", AdminSite().urls),)
    assert_reported("E014", f"{{{link}}}")
    assert "1 problem" in run.refused("check", path)


def test_the_docs_cover_every_setting_check_and_subcommand():
    assert (set(options.RULES), set(options.BREAKER_RULES)) == (set(conf.DEFAULTS), set(conf.BREAKER_DEFAULTS))
    source = "".join(path.read_text() for path in (ROOT / "flows/checks").glob("*.py"))
    names = [*conf.DEFAULTS, *conf.BREAKER_DEFAULTS, *re.findall(r'id="(flows\.\w+)"', source)]
    assert [name for name in names if f"`{name}`" not in (ROOT / "docs/settings.md").read_text()] == []
    assert [name for name in SUBCOMMANDS if f"`{name}" not in (ROOT / "docs/commands.md").read_text()] == []


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"CONCURRENCY": 0}, "1 or more"),
        ({"CONNECTIONS": 3}, "4 or more"),
        ({"CLUSTER": "reports"}, "the name of a cluster in Q_CLUSTER (default)"),
        ({"CALL_CONTEXT": "billing.tenant"}, "a list of dotted paths"),
        ({"CALL_CONTEXT": ["billing.tenant"]}, "No module named"),
        ({"CALL_CONTEXT": ["os.getpid"]}, "too many positional arguments"),
    ],
)
def test_a_mistaken_worker_setting(settings, given, words):
    settings.FLOWS = given
    (found,) = checks.run_checks(tags=["flows_setup"])
    assert (found.id, words in found.hint) == ("flows.E009", True)
