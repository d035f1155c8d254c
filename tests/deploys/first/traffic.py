"""Stands in for the site: saves records until it is told to stop."""

import signal
import time
from contextlib import suppress

import django
from django.apps import apps
from django.db import ProgrammingError

django.setup()
models = {model.__name__: model for model in apps.get_models()}
stops = []
signal.signal(signal.SIGTERM, lambda *args: stops.append(True))
while not stops:
    order = models["Order"].objects.create()
    order.save()
    models["Ticket"].objects.create()
    # Once a release has dropped its column, the old site cannot store one.
    with suppress(ProgrammingError):
        models["Parcel"].objects.create()
    models["Payment"](None, order.pk).save()
    order.save()
    time.sleep(0.02)
