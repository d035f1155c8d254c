"""`messages/`: sending a message, and listing those that nothing has taken."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from drf_spectacular.utils import OpenApiParameter
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from flows.api import fields
from flows.api.pages import PageQuery
from flows.api.views import FlowView, operation
from flows.operations import messages
from flows.operations.permissions import SEND, VIEW_MESSAGES


class NewMessageSerializer(fields.Input):
    name = fields.name()
    key = fields.RecordKey(help_text="Tells which wait it is for, or which record a trigger starts on.")
    payload = serializers.JSONField(required=False, allow_null=True, help_text="Any JSON. It goes into a var.")


class MessageSerializer(fields.Output):
    id = serializers.IntegerField()
    name = serializers.CharField()
    key = serializers.CharField()
    sent_at = fields.Moment()
    sent_by = serializers.CharField(allow_blank=True)
    taken_at = fields.Moment(allow_null=True, help_text="When it ended a wait or started an instance.")


class MessageQuery(PageQuery):
    name = fields.name(required=False)
    key = fields.RecordKey(required=False)


class Messages(FlowView):
    @operation("messages_list", needs=[VIEW_MESSAGES], query=MessageQuery, returns=MessageSerializer(many=True))
    def get(self, request: Request, query: Mapping[str, Any]) -> Response:
        """The messages that nothing has taken, newest first. Payloads are never shown."""
        return self.show_page(MessageSerializer, messages.untaken(name=query.get("name"), key=query.get("key")))

    @operation(
        "messages_send",
        needs=[SEND],
        body=NewMessageSerializer,
        returns={201: MessageSerializer},
        parameters=[OpenApiParameter("Idempotency-Key", str, "header", description="Repeating it sends only once.")],
    )
    def post(self, request: Request, body: Mapping[str, Any]) -> Response:
        """Store a message. It starts the processes that it triggers, and one wait takes it, now or later."""
        sent = messages.send(**body, idempotency_key=request.headers.get("Idempotency-Key"), by=request.user)
        return self.show(MessageSerializer, sent, 201)
