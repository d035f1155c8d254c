from datetime import timedelta

import flows
from flows.models import ProcessInstance
from flows.testing import advance
from tests.shop.models import Document
from tests.support import fresh, publish


class SluggedDocument(Document):
    """Derives a column in save(), and tracks its status by hand."""

    class Meta:
        proxy = True
        app_label = "shop"

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.original_status, self.announced = self.__dict__.get("status"), []

    def save(self, **kwargs):
        self.slug = f"{self.status}-{self.name}"
        if self.status != self.original_status:
            self.announced.append(self.status)
        super().save(**kwargs)
        self.original_status = self.status


def run(record, *steps, name="Flow", **options):
    """Run a flow for the record, through any retries."""
    publish(*steps, name=name, **options)
    instance = flows.start(name, record)
    advance(timedelta(hours=12))
    return fresh(instance)


def started(process):
    return ProcessInstance.objects.filter(process=process).count()
