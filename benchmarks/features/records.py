"""What registering costs a model: the same table and columns, registered and not."""

from __future__ import annotations

import gc
import time
from functools import partial

from django.db import connection, models

import flows
from benchmarks.features.bench import Bench, milliseconds, show
from tests.shop.models import Invoice

_ROWS = 100_000
_ROUNDS = 7


def registering(bench: Bench) -> None:
    invoice = [field for field in Invoice._meta.concrete_fields if not field.is_relation]
    narrow = [field for field in invoice if field.name in ("id", "status", "number", "note")]
    for fields in (invoice, narrow):
        plain, registered = (_model(f"{name}{len(fields)}", fields) for name in ("Plain", "Registered"))
        flows.register(registered, status="status")
        with connection.schema_editor() as editor:
            editor.create_model(plain)
        values = {"extra": {"terms": "net 30", "tags": ["a", "b"]}} if fields is invoice else {}
        plain.objects.bulk_create((plain(number=str(n), **values) for n in range(_ROWS)), batch_size=2000)
        # In turns, so that a slow spell of the machine falls on both.
        rounds = [(_loading(plain), _loading(registered)) for _ in range(_ROUNDS)]
        fastest = [min(times) for times in zip(*rounds, strict=True)]
        for model, taken in zip((plain, registered), fastest, strict=True):
            what = f"{len(fields)} columns, {'not ' * (model is plain)}registered"
            show(f"load {_ROWS:,} rows, {what}", taken)
            show(f"`save()`, {what}", milliseconds(model.objects.first().save, 300) * 1000, "µs")
            show(f"`create()`, {what}", milliseconds(partial(model.objects.create, **values), 300) * 1000, "µs")
        show(f"loading {len(fields)} columns costs more by", (fastest[1] / fastest[0] - 1) * 100, "%")


def _model(name: str, fields: list[models.Field]) -> type[models.Model]:
    meta = type("Meta", (), {"app_label": "shop", "db_table": f"bench_{len(fields)}"})
    return type(name, (models.Model,), {"__module__": __name__, "Meta": meta} | {f.name: f.clone() for f in fields})


def _loading(model: type[models.Model]) -> float:
    gc.collect()
    began = time.perf_counter()
    rows = list(model.objects.all())
    taken = (time.perf_counter() - began) * 1000
    assert len(rows) == _ROWS
    return taken
