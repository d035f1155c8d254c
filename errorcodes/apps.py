from contextlib import suppress

from django.apps import AppConfig
from django.conf import settings
from django.core import checks

from errorcodes import conf
from errorcodes.checks import MIDDLEWARE, check_middleware, check_settings


class ErrorCodesConfig(AppConfig):
    name = "errorcodes"
    verbose_name = "Error codes"

    def ready(self) -> None:
        checks.register(check_settings, "errorcodes")
        checks.register(check_middleware, "errorcodes")

        # Install our middleware. ATOMIC_REQUESTS commits after the view returns, so only middleware sees it fail.
        if MIDDLEWARE not in settings.MIDDLEWARE:
            settings.MIDDLEWARE = [*settings.MIDDLEWARE, MIDDLEWARE]

        # Import the provider now, so that the codes its module registers are in the glossary. `check` reports errors.
        with suppress(Exception):
            conf.imported_class(conf.CUSTOM_PROVIDER)
