"""Prints the timings for the empty database at DATABASE_URL. Arguments name the groups to run; by default, all."""

import logging
import os
import sys

import django
from django.core.management import call_command
from django.db import connection


def main() -> None:
    os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
    django.setup()
    from django.conf import settings

    from benchmarks.features import limiting, messaging, operating, records, steps, working
    from benchmarks.features.bench import Bench

    settings.EMAIL_BACKEND = "django.core.mail.backends.locmem.EmailBackend"
    logging.disable()
    call_command("migrate", verbosity=0)
    print(f"\n| On {connection.display_name} | Takes |\n| --- | --- |")
    groups = [steps.shapes, working.saves, working.publishing, working.fan_out, working.tasks, working.external_work]
    groups += [messaging.messages]
    groups += [limiting.limit_rate, limiting.limit_backlog, limiting.limit_keys]
    groups += [operating.bulk_retry, operating.pruning, operating.lists, operating.idleness, operating.start_up]
    # Last, as it leaves models behind.
    groups.append(records.registering)
    for group in groups:
        if not sys.argv[1:] or group.__name__ in sys.argv[1:]:
            group(Bench())


if __name__ == "__main__":
    main()
