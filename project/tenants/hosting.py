"""A client for the hosting provider's API. It never retries: the process does."""

import json
from http import HTTPStatus
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

from django.conf import settings

import flows
from project.tenants.models import Tenant

# The demo's provider is on loopback, which a proxy cannot reach.
_opener = build_opener(ProxyHandler({}))


def call(method: str, resource: str, step: flows.Step[Tenant]) -> None:
    request = Request(
        f"{settings.HOSTING_URL}/tenants/{step.record.pk}/{resource}",
        method=method,
        data=json.dumps({"domain": step.record.domain}).encode(),
        # The key is the same on every attempt, so the provider can tell a repeat from a new order.
        headers={"Content-Type": "application/json", "Idempotency-Key": step.idempotency_key},
    )
    try:
        _opener.open(request, timeout=10).close()
    except HTTPError as reply:
        if reply.code == HTTPStatus.UNPROCESSABLE_ENTITY:
            raise flows.BusinessError("refused", json.load(reply)["detail"]) from None
        raise
