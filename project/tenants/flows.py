"""These delegates write nothing to our database, so atomic=False: no transaction stays open during their calls."""

import flows
from project.tenants import hosting
from project.tenants.models import Tenant

flows.register(
    Tenant,
    status="status",
    owned=["failure_message"],
    lifecycle={"requested": ["provisioning"], "provisioning": ["active", "failed"]},
)


@flows.delegate(atomic=False)
def create_database(step: flows.Step[Tenant]) -> None:
    hosting.call("PUT", "database", step)


@flows.delegate(atomic=False)
def drop_database(step: flows.Step[Tenant]) -> None:
    hosting.call("DELETE", "database", step)


@flows.delegate(atomic=False)
def add_dns_record(step: flows.Step[Tenant]) -> None:
    hosting.call("PUT", "dns", step)


@flows.delegate(atomic=False)
def remove_dns_record(step: flows.Step[Tenant]) -> None:
    hosting.call("DELETE", "dns", step)


@flows.delegate(atomic=False)
def issue_certificate(step: flows.Step[Tenant]) -> None:
    hosting.call("PUT", "certificate", step)
