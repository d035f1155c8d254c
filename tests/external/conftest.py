import pytest
from django.contrib.auth.models import Permission

from tests.external.wire import PASSWORD, USERNAME, Worker


@pytest.fixture
def account(django_user_model):
    user = django_user_model.objects.create_user(USERNAME, password=PASSWORD)
    user.user_permissions.add(Permission.objects.get(codename="work_processinstance"))
    return user


@pytest.fixture
def worker(account):
    return Worker("first")


@pytest.fixture
def rival(account):
    return Worker("second")


@pytest.fixture
def engine_url(live_server, account):
    return f"{live_server.url}/api/flows/engine-rest"
