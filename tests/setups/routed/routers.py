class Router:
    """django-q2 is on `default` and all else on `work`. Reads go to a replica so far behind that it has no rows."""

    def db_for_read(self, model, **hints):
        return "replica"

    def db_for_write(self, model, **hints):
        return self.home(model._meta.app_label)

    def allow_relation(self, first, second, **hints):
        return True

    def allow_migrate(self, db, app_label, **hints):
        return db in (self.home(app_label), "replica")

    def home(self, app_label):
        return "default" if app_label == "django_q" else "work"


class RecordsApart(Router):
    def home(self, app_label):
        return "default" if app_label == "shop" else super().home(app_label)
