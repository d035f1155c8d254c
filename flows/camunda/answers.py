"""Builds the response bodies. Every key is always present, since some clients read them all."""

from __future__ import annotations

import json
from typing import Any

from flows.camunda import variables
from flows.camunda.bodies import Topic
from flows.models import ProcessInstance
from flows.operations.external.tasks import SUSPENDED, Task


def task(found: Task) -> dict[str, Any]:
    token, instance, locked_until = found.token, found.instance, found.locked_until
    return {
        "id": str(found.id),
        "topicName": token.topic,
        "activityId": token.step,
        "activityInstanceId": token.visit,
        "executionId": str(token.pk),
        "processInstanceId": str(instance.pk),
        "processDefinitionId": str(instance.definition_id),
        "processDefinitionKey": instance.process,
        "processDefinitionVersionTag": None,
        "businessKey": instance.business_key or None,
        "tenantId": None,
        "workerId": None if locked_until is None else found.notes.worker,
        "errorMessage": token.message or None,
        "retries": found.attempts_left,
        "priority": token.priority,
        "suspended": token.state in SUSPENDED,
        "createTime": variables.format_date(found.offered_at),
        "lockExpirationTime": None if locked_until is None else variables.format_date(locked_until),
    }


def locked_task(found: Task, topic: Topic) -> dict[str, Any]:
    values = found.inputs if topic.local_variables else found.vars | found.inputs
    if topic.variables is not None:
        values = {name: values[name] for name in topic.variables if name in values}
    fields = found.call.fields if topic.include_extension_properties else {}
    return task(found) | {
        "errorDetails": found.notes.details or None,
        "variables": variables.write(values, deserialize=topic.deserialize_values),
        "extensionProperties": {name: v if isinstance(v, str) else json.dumps(v) for name, v in fields.items()},
    }


def started(instance: ProcessInstance, *, with_variables: bool) -> dict[str, Any]:
    answer: dict[str, Any] = {
        "id": str(instance.pk),
        "definitionId": str(instance.definition_id),
        "definitionKey": instance.process,
        "businessKey": instance.business_key or None,
        "caseInstanceId": None,
        "tenantId": None,
        "ended": False,
        "suspended": False,
        "links": [],
    }
    if with_variables:
        return answer | {"variables": variables.write(instance.visible_vars, deserialize=True)}
    return answer
