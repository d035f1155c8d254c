"""`limits/`: what waits for each limit."""

from __future__ import annotations

from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from flows.api import fields
from flows.api.views import FlowView, operation
from flows.operations import limits
from flows.operations.permissions import MONITOR, VIEW_INSTANCES


class PlaceSerializer(fields.Output):
    name = serializers.CharField(source="limit")
    ahead = serializers.IntegerField(help_text="How many steps are before it in the line for its allowance.")
    wait_seconds = serializers.FloatField(source="wait", allow_null=True, help_text="An estimate of what is left.")


class LimitSerializer(fields.Output):
    name = serializers.CharField()
    rate = serializers.IntegerField(source="rule.rate", allow_null=True)
    per_seconds = serializers.FloatField(source="rule.per", help_text="The period of `rate`.")
    at_once = serializers.IntegerField(source="rule.at_once", allow_null=True)
    running = serializers.IntegerField()
    waiting = serializers.IntegerField(help_text="How many steps wait for it.")
    keys = serializers.IntegerField(help_text="How many of its allowances they wait for.")
    held_back = serializers.IntegerField(help_text="How many of its allowances a RetryAfter holds back.")
    wait_seconds = serializers.FloatField(
        source="wait", allow_null=True, help_text="An estimate, for the last step in its longest line."
    )


class Limits(FlowView):
    @operation("limits_list", needs=[MONITOR, VIEW_INSTANCES], returns=fields.results(LimitSerializer))
    def get(self, request: Request) -> Response:
        """Every limit, by name."""
        return self.show_all(LimitSerializer, limits.statuses())
