from tests.settings import *  # noqa: F403
from tests.settings import DATABASES, INSTALLED_APPS

INSTALLED_APPS = [*INSTALLED_APPS, "tests.setups.unmigrated"]
DATABASES["default"]["TEST"]["MIGRATE"] = False
