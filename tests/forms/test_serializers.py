"""`FlowSerializerMixin`, behind a real view."""

import pytest
from django.contrib.auth.models import Group
from rest_framework import serializers, viewsets
from rest_framework.test import APIRequestFactory

import flows
from flows.models import UserTask
from flows.serializers import FlowSerializerMixin
from flows.testing import advance
from tests.shop.models import Invoice, Order, Stage
from tests.support import fresh, publish

pytestmark = pytest.mark.django_db


class InvoiceSerializer(FlowSerializerMixin, serializers.ModelSerializer):
    code = serializers.CharField(source="reference", allow_blank=True)

    class Meta:
        model = Invoice
        fields = ["id", "number", "status", "code", "note", "delivery"]


def call(method, data=None, serializer=InvoiceSerializer, **key):
    actions = {"get": "retrieve", "post": "create", "put": "update", "patch": "partial_update"}
    options = {"queryset": serializer.Meta.model.objects.all(), "serializer_class": serializer}
    view = viewsets.ModelViewSet.as_view(actions, **options)
    response = view(getattr(APIRequestFactory(), method)("/", data, format="json"), **key)
    assert response.status_code < 300, response.data
    return response.data


@pytest.mark.parametrize("method", ["put", "patch"])
def test_a_whole_stale_object_undoes_no_setter_and_no_task(invoice, admin_user, method):
    Group.objects.create(name="clerks").user_set.add(admin_user)
    publish(
        "review userTask: assignee: clerks, form: Review",
        "stamp: set: {reference: done, status: sent}",
        forms="{name: Review, fields: [note], editable: [note], actions: [ok]}",
    )
    stale = call("get", pk=invoice.pk)
    flows.start("Flow", invoice)
    advance()
    flows.complete_task(UserTask.objects.get(), admin_user, "ok", {"note": "reviewed"})
    advance()
    answer = call(method, stale | {"number": "B-2"}, pk=invoice.pk)
    assert answer == stale | {"number": "B-2", "status": "sent", "code": "done", "note": "reviewed"}
    assert call("get", pk=invoice.pk) == answer


def test_a_new_record_takes_all_but_the_status_and_owned_fields():
    publish("stamp: setField: reference, value: done")
    made = call("post", {"status": "paid", "delivery": "sent", "code": "mine"})
    assert (made["status"], made["delivery"], made["code"]) == ("draft", "", "mine")


def test_fields_can_be_opened(invoice):
    opened = type("Opened", (InvoiceSerializer,), {"flow_editable_fields": ["status"]})
    call("patch", {"status": "void", "delivery": "x"}, opened, pk=invoice.pk)
    assert (fresh(invoice).status, fresh(invoice).delivery) == ("void", "")


def test_a_status_that_is_a_relation_is_kept_under_either_name():
    class OrderSerializer(FlowSerializerMixin, serializers.ModelSerializer):
        stage_id = serializers.IntegerField()

        class Meta:
            model = Order
            fields = ["stage", "stage_id", "note"]

    old, new = Stage.objects.create(), Stage.objects.create()
    order = Order.objects.create(stage=new)
    call("put", {"stage": old.pk, "stage_id": old.pk, "note": "mine"}, OrderSerializer, pk=order.pk)
    assert (fresh(order).stage, fresh(order).note) == (new, "mine")
