import time
from datetime import timedelta

from django.apps import AppConfig
from django.conf import settings
from django.utils import timezone


class TroublesConfig(AppConfig):
    name = "tests.worker.troubles"

    def ready(self):

        from tests.worker.troubles import delegates

        delegates.register()
        if "django_q" in settings.INSTALLED_APPS:
            from django_q.signals import post_spawn, pre_execute

            post_spawn.connect(note_worker)
            pre_execute.connect(note_task)
        else:
            note_worker()
        if seconds := getattr(settings, "CLOCK_AHEAD", 0):
            put_clock_ahead(seconds)


def note_worker(**kwargs):
    from tests.worker.troubles import trace

    trace.note("workers")


def note_task(task, **kwargs):
    from tests.worker.troubles import trace

    trace.note("tasks", function=task["func"], arguments=task["args"])


def put_clock_ahead(seconds):
    true_time, true_now = time.time, timezone.now
    time.time = lambda: true_time() + seconds
    timezone.now = lambda: true_now() + timedelta(seconds=seconds)
