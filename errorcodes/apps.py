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

        # The commit of ATOMIC_REQUESTS comes after the view has returned, where only middleware can see it fail.
        if MIDDLEWARE not in settings.MIDDLEWARE:
            settings.MIDDLEWARE = [*settings.MIDDLEWARE, MIDDLEWARE]

        # Codes registered beside the provider belong in the glossary from the start. `check` reports a failure.
        with suppress(Exception):
            conf.imported_class(conf.CUSTOM_PROVIDER)
