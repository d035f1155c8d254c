import pytest
from django.contrib.auth.models import Permission, User
from django.test import Client

from tests.admin import scenes


@pytest.fixture
def staff(db):
    """Makes a client, logged in as a staff user with just these permissions."""

    def log_in(*codenames, name=None, groups=()):
        user = User.objects.create_user(name or f"user{User.objects.count()}", password="secret", is_staff=True)
        user.user_permissions.set([Permission.objects.get(codename=codename) for codename in codenames])
        user.groups.set(groups)
        client = Client()
        client.force_login(user)
        client.user = user
        return client

    return log_in


@pytest.fixture
def shop(db, delegate):
    return scenes.open_shop(delegate)
