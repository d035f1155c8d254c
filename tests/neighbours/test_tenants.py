from tests.setups.programs import run_cases
from tests.support import postgres_only


@postgres_only
def test_django_tenants():
    run_cases("tenants", within="neighbours")
