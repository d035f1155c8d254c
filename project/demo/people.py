"""The demo's users: the one you log in as, and the reviewers whom the demo plays."""

import secrets

from django.contrib.auth.models import Group, User

import flows
from flows.models import ProcessInstance

MANAGER = "demo"
#: By step: the user, their group, and what they do.
PARTS = {
    "financeReview": ("demo-finance", "Finance", {"values": {"cost_centre": "OFFICE-7"}}),
    "legalReview": ("demo-legal", "Legal", {"values": {"terms": "30 days net"}}),
    "decide": (MANAGER, "Managers", {"action": "approve"}),
}


def create() -> str:
    """Create the users, and return the manager's new password."""
    for username, group, _ in PARTS.values():
        user, _ = User.objects.get_or_create(username=username)
        user.groups.add(Group.objects.get_or_create(name=group)[0])
    password = secrets.token_hex(8)
    manager = User.objects.get(username=MANAGER)
    manager.is_staff = manager.is_superuser = True
    manager.set_password(password)
    manager.save()
    return password


def do_tasks(instance: ProcessInstance, steps: list[str]) -> None:
    for task in instance.tasks.open().filter(step__in=steps):
        username, _, answer = PARTS[task.step]
        flows.complete_task(task, User.objects.get(username=username), **answer)
