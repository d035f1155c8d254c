from __future__ import annotations

from importlib import import_module
from typing import Any

from django.apps import AppConfig, apps
from django.core.management.base import CommandError
from django.db import connections, router
from django.db.models.signals import post_migrate, pre_migrate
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
        pre_migrate.connect(_before_migrate, sender=self)
        post_migrate.connect(_after_migrate, sender=self)
        if apps.is_installed("django_q"):
            q2.connect()


def _before_migrate(using: str, plan: Any, apps: Any, **kwargs: Any) -> None:
    from flows.db.primary import alias
    from flows.operations import migration_plans

    if plan and using == alias():
        is_ready = all(step.app_label != "flows" for step, _back in plan) and _is_migrated("flows.Token", using)
        migration_plans.prepare(plan, apps, is_engine_migrated=is_ready)


def _after_migrate(using: str, verbosity: int = 1, stdout: Any = None, **kwargs: Any) -> None:
    from flows.operations import migration_plans
    from flows.operations.files import publish_files
    from flows.worker import q2

    if apps.is_installed("django_q") and _is_migrated("django_q.Schedule", using):
        q2.install_schedule()
    if not _is_migrated("flows.Token", using):
        return
    # `flush` sends the signal too, with neither a plan nor the migrated models.
    plan = kwargs.get("plan") or []
    if lost := migration_plans.finish(plan, kwargs.get("apps", apps)):
        raise CommandError("\n".join(["The migrations are applied, but no definition has been published.", *lost]))
    for definition in publish_files():
        if verbosity:
            print(f"  Published {definition}", file=stdout)
    if lost := migration_plans.replaced_fields(plan):
        raise CommandError("\n".join(["The migrations are applied, and the definitions are published.", *lost]))


def _is_migrated(label: str, using: str) -> bool:
    from django.db.migrations.executor import MigrationExecutor

    model, app_label = apps.get_model(label), label.partition(".")[0]
    if router.db_for_write(model) != using:
        return False
    executor = MigrationExecutor(connections[using])
    if not any(app == app_label for app, _name in executor.loader.applied_migrations):
        # A test database with `MIGRATE: False` has its tables, and no record of any migration.
        return model._meta.db_table in connections[using].introspection.table_names()
    return not executor.migration_plan(executor.loader.graph.leaf_nodes(app_label))
