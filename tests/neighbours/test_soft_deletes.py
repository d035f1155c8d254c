"""django-safedelete, and django-model-utils' SoftDeletableModel."""

import pytest

import flows
from errorcodes import EngineError
from flows.testing import advance
from tests.neighbours.yard.models import Removable, Safe
from tests.records.support import run
from tests.support import fresh, publish

pytestmark = [
    pytest.mark.django_db,
    pytest.mark.parametrize(("model", "manager"), [(Safe, "objects"), (Removable, "available_objects")]),
    pytest.mark.parametrize(
        "delete",
        [lambda rows: [row.delete() for row in rows.order_by("pk")], lambda rows: rows.delete()],
        ids=["one by one", "as a queryset"],
    ),
]

HOLD = "hold wait: after: P9D"


def test_a_delete_cancels_and_starts_on_delete_once(model, manager, delete, delegate):
    calls, rows = delegate("bye"), getattr(model, manager)
    publish("bye:", name="Bye", head=f"trigger: {{onDelete: {model.__name__}}}")
    instances = [run(rows.create(note=note), HOLD, head=f"record: {model.__name__}") for note in "abc"]
    delete(rows.exclude(note="c"))
    assert [fresh(instance).state for instance in instances] == ["cancelled", "cancelled", "running"]
    assert (rows.count(), model._base_manager.count()) == (1, 3)
    model._base_manager.exclude(note="c").delete()
    advance()
    assert sorted(step.record.note for step in calls) == ["a", "b"]


def test_refuse_leaves_the_row_and_the_callers_transaction(model, manager, delete):
    rows = getattr(model, manager)
    instance = run(rows.create(), HOLD, head=f"record: {model.__name__}\nwhenDeleted: refuse")
    with pytest.raises(EngineError, match="cannot be deleted while Flow is running"):
        delete(rows.all())
    assert rows.count() == 1
    flows.cancel(instance)
    delete(rows.all())
    assert rows.count() == 0
