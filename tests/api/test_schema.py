"""The OpenAPI schema, and schemathesis holding the API to it."""

import json
import os
from base64 import b64encode
from io import StringIO

import pytest
import schemathesis
from django.core.management import call_command
from django.core.signals import request_finished, request_started
from django.core.wsgi import get_wsgi_application
from django.db import close_old_connections, transaction
from drf_spectacular.generators import SchemaGenerator
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from rest_framework.renderers import JSONRenderer
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

import flows
from flows.models import Incident, ProcessInstance, UserTask
from flows.testing import advance
from tests.api.calls import APPROVAL, ROOT, person
from tests.support import publish

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", 8))
CHECKS = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_headers_conformance,
    checks.response_schema_conformance,
]


def described():
    return SchemaGenerator().get_schema(public=True)


def test_the_schema_is_valid_and_gives_no_warning():
    call_command("spectacular", "--validate", "--fail-on-warn", stdout=StringIO())


def test_every_operation_has_the_error_body():
    paths = described()["paths"]
    assert not [path for path in paths if "engine-rest" in path]
    for path in filter(lambda path: path.startswith(ROOT), paths):
        for operation in paths[path].values():
            for status in ("400", "401", "403", "404", "405", "409", "415", "429", "500"):
                schema = operation["responses"][status]["content"]["application/json"]["schema"]
                assert schema == {"$ref": "#/components/schemas/CodedError"}, path


@pytest.fixture
def application(db):
    """The site as a WSGI application, kept from closing the connection that holds the test's transaction."""
    for signal in (request_started, request_finished):
        signal.disconnect(close_old_connections)
    yield get_wsgi_application()
    for signal in (request_started, request_finished):
        signal.connect(close_old_connections)


@pytest.fixture
def known(stall, invoice):
    """By collection, path parameters that name something: made-up ones would meet only 404s."""
    person("operator", group="Finance", is_superuser=True)
    flows.publish(APPROVAL)
    stall(name="Routes", policy="retry: {count: 1, every: PT1S}, onError: end")
    stall(name="Retries", policy="retry: {count: 1, every: PT1H}, onError: end, breaker: mail")
    _, mended = stall(2)
    publish("send: delegate: noop, onError: end")
    flows.migrate(mended)
    flows.start("Approval", invoice)
    advance()
    flows.pause("Routes")
    rows = {"instances": ProcessInstance, "incidents": Incident, "tasks": UserTask}
    return {name: [{"id": row.pk} for row in model.objects.order_by("pk")] for name, model in rows.items()} | {
        "definitions": [{"name": "Flow", "version": 1}],
        "breakers": [{"name": "mail"}],
    }


def test_schemathesis_finds_no_500_and_no_mismatch(application, known, invoice):
    schema = schemathesis.openapi.from_dict(json.loads(JSONRenderer().render(described())))
    schema.app = application
    credentials = {"Authorization": "Basic " + b64encode(b"operator:operator").decode()}
    # What a generator cannot guess, laid over its own values.
    sensible = {
        "flows_definitions_publish": {"source": APPROVAL},
        "flows_definitions_validate": {"source": APPROVAL},
        "flows_instances_start": {"process": "Approval", "record": invoice.pk},
        "flows_tasks_complete": {"action": "approve"},
        "flows_pauses_pause": {"process": "Flow"},
        "flows_pauses_resume": {"process": "Routes"},
    }
    operations = [found.ok() for found in schema.include(path_regex=f"^{ROOT}").get_all_operations()]
    succeeded = set()

    def send(case):
        with transaction.atomic():
            response = case.call(headers=credentials)
            transaction.set_rollback(True)
        case.validate_response(response, checks=CHECKS)
        if response.status_code < 300:
            succeeded.add(case.operation.label)

    def made_sensible(case, names):
        case.path_parameters = {key: names[key] for key in names if f"{{{key}}}" in case.operation.path}
        if (
            body := sensible.get(case.operation.definition.raw["operationId"])
        ) and case.media_type != "application/yaml":
            case.body = (case.body if isinstance(case.body, dict) else {}) | body
            case.media_type = "application/json"
        return case

    def fuzz(operation, mode):
        targets = known.get(operation.path.removeprefix(ROOT).partition("/")[0], [{}])

        @settings(
            max_examples=EXAMPLES,
            derandomize=True,
            database=None,
            deadline=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        )
        @given(operation.as_strategy(generation_mode=mode), st.sampled_from(targets))
        def run(case, names):
            send(case)
            if case.path_parameters or operation.definition.raw["operationId"] in sensible:
                send(made_sensible(case, names))

        run()
        return targets

    for operation in operations:
        targets = fuzz(operation, GenerationMode.POSITIVE)
        if operation.query or operation.body:
            fuzz(operation, GenerationMode.NEGATIVE)
        for names in targets:
            everything = {"all": "true"} if operation.query.get("all") else {}
            send(made_sensible(operation.Case(query=everything), names))

    assert succeeded == {operation.label for operation in operations}
