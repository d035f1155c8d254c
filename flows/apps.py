from __future__ import annotations

from importlib import import_module
from typing import Any

from django.apps import AppConfig, apps
from django.db import connections, router
from django.db.models.signals import post_migrate
from django.utils.module_loading import autodiscover_modules
from django.utils.translation import gettext_lazy as _


class FlowsConfig(AppConfig):
    name = "flows"
    verbose_name = _("Flows")
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from flows import notify, signals
        from flows.worker import q2, wakeups

        notify.connect()
        autodiscover_modules("flows")
        import_module("flows.checks")
        signals.work_due.connect(wakeups.on_work_due)
        post_migrate.connect(_after_migrate, sender=self)
        if apps.is_installed("django_q"):
            q2.connect()


def _after_migrate(using: str, verbosity: int = 1, stdout: Any = None, **kwargs: Any) -> None:
    from django.db.migrations.executor import MigrationExecutor

    from flows.operations.files import publish_files
    from flows.worker import q2

    executor = MigrationExecutor(connections[using])

    def is_migrated_here(model: str) -> bool:
        app_label = model.partition(".")[0]
        if router.db_for_write(apps.get_model(model)) != using:
            return False
        if not any(app == app_label for app, _name in executor.loader.applied_migrations):
            # A test database with `MIGRATE: False` has its tables, and no record of any migration.
            return apps.get_model(model)._meta.db_table in connections[using].introspection.table_names()
        return not executor.migration_plan(executor.loader.graph.leaf_nodes(app_label))

    if apps.is_installed("django_q") and is_migrated_here("django_q.Schedule"):
        q2.install_schedule()
    if is_migrated_here("flows.Token"):
        for definition in publish_files():
            if verbosity:
                print(f"  Published {definition}", file=stdout)
