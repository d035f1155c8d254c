"""The glossary over HTTP."""

from contextlib import suppress
from typing import Any

from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import serializers
from rest_framework.exceptions import NotFound
from rest_framework.renderers import JSONRenderer
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from errorcodes import conf
from errorcodes.codes import RANGES, UNASSIGNED_RANGE
from errorcodes.entries import GlossaryEntry, describe, glossary
from errorcodes.rest import CodedErrorsMixin


class ErrorCodeSerializer(serializers.Serializer[GlossaryEntry]):
    code = serializers.IntegerField()
    name = serializers.CharField()
    description = serializers.CharField(allow_blank=True, help_text="What the code means.")
    range = serializers.ChoiceField([*RANGES, UNASSIGNED_RANGE])
    retryable = serializers.BooleanField(help_text="Whether it is safe to repeat what failed with this code.")


class GlossaryView(CodedErrorsMixin, APIView):
    renderer_classes = [JSONRenderer]
    versioning_class = None

    def get_permissions(self) -> list[Any]:
        return [conf.imported_class(conf.GLOSSARY_PERMISSION)()]


@extend_schema(tags=["error codes"], responses=ErrorCodeSerializer(many=True))
class CodeList(GlossaryView):
    """Every built-in and registered error code, in numeric order."""

    def get(self, request: Request) -> Response:
        return Response([ErrorCodeSerializer(entry).data for entry in glossary()])


@extend_schema(
    tags=["error codes"],
    parameters=[OpenApiParameter("code", int, OpenApiParameter.PATH)],
    responses=ErrorCodeSerializer,
)
class CodeDetail(GlossaryView):
    """What one error code means."""

    def get(self, request: Request, code: str) -> Response:
        with suppress(ValueError):
            if entry := describe(int(code)):
                return Response(ErrorCodeSerializer(entry).data)
        raise NotFound("The glossary has no such code.")
