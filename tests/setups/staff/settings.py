from tests.settings import *  # noqa: F403
from tests.settings import INSTALLED_APPS

INSTALLED_APPS = [*INSTALLED_APPS, "tests.setups.staff"]
AUTH_USER_MODEL = "staff.Employee"
