from tests.settings import *  # noqa: F403
from tests.settings import DATABASES, INSTALLED_APPS

SHARED_APPS = INSTALLED_APPS = ["django_tenants", "tests.neighbours.tenants", *INSTALLED_APPS]
TENANT_APPS = ["django.contrib.sessions"]
TENANT_MODEL, TENANT_DOMAIN_MODEL = "tenants.Client", "tenants.Domain"
DATABASES["default"]["ENGINE"] = "django_tenants.postgresql_backend"
DATABASE_ROUTERS = ["django_tenants.routers.TenantSyncRouter"]
