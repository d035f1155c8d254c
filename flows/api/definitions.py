"""`definitions/`: reading, validating and publishing definitions, and switching processes on and off."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from flows import language
from flows.api import fields, wire
from flows.api.pages import PageQuery
from flows.api.views import FlowView, operation
from flows.language.graph import Process
from flows.models import ProcessDefinition
from flows.operations import definitions
from flows.operations.permissions import PUBLISH, VIEW_DEFINITIONS

READERS = [VIEW_DEFINITIONS, PUBLISH]


class DefinitionSummarySerializer(fields.Output):
    name = serializers.CharField()
    version = serializers.IntegerField()
    description = serializers.CharField(allow_blank=True)
    current = serializers.BooleanField(source="is_current")
    enabled = serializers.SerializerMethodField(help_text="Whether new instances may start on this version.")
    published_at = fields.Moment()
    published_by = serializers.CharField(allow_blank=True)

    def get_enabled(self, definition: ProcessDefinition) -> bool:
        return definition.is_current and definition.enabled


class DefinitionSerializer(DefinitionSummarySerializer):
    source = serializers.CharField()  # type: ignore[assignment]


class ValidProcessSerializer(fields.Output):
    name = serializers.CharField()
    steps = serializers.ListField(child=serializers.CharField())
    unguarded_steps = serializers.SerializerMethodField(help_text="Calls whose last failure would stall the instance.")

    def get_unguarded_steps(self, process: Process) -> list[str]:
        return [step.name for step in language.unguarded_calls(process)]


class SourceText(serializers.CharField):
    def __init__(self) -> None:
        super().__init__(trim_whitespace=False, allow_blank=True, help_text="A definition file's text.")
        # Drop DRF's character checks. The compiler refuses the same characters, and names the line.
        self.validators = []


class SourceSerializer(fields.Input):
    source = SourceText()  # type: ignore[assignment]


class SwitchSerializer(fields.Input):
    enabled = serializers.BooleanField()


TAKES_SOURCE: dict[str, Any] = {
    "body": SourceSerializer,
    "request": {wire.JSONParser.media_type: SourceSerializer, wire.DefinitionFileParser.media_type: OpenApiTypes.STR},
}


class DefinitionView(FlowView):
    def named(self, name: str, version: int | None = None) -> ProcessDefinition:
        definition = definitions.find(name, version)
        self.check_object_permissions(self.request, definition)
        return definition


class Definitions(FlowView):
    parser_classes = [wire.JSONParser, wire.DefinitionFileParser]

    @operation("definitions_list", needs=READERS, query=PageQuery, returns=DefinitionSummarySerializer(many=True))
    def get(self, request: Request, query: Mapping[str, Any]) -> Response:
        """The current version of each process, by name."""
        return self.show_page(DefinitionSummarySerializer, ProcessDefinition.objects.current().defer("source"), "name")

    @operation(
        "definitions_publish",
        needs=[PUBLISH],
        returns={201: fields.results(DefinitionSummarySerializer)},
        **TAKES_SOURCE,
    )
    def post(self, request: Request, body: Mapping[str, Any]) -> Response:
        """Publish a file's processes, all or none. One whose text is unchanged keeps its version."""
        return self.show_all(DefinitionSummarySerializer, definitions.publish(body["source"], by=request.user), 201)


class Validate(DefinitionView):
    parser_classes = Definitions.parser_classes

    @operation("definitions_validate", needs=[PUBLISH], returns=fields.results(ValidProcessSerializer), **TAKES_SOURCE)
    def post(self, request: Request, body: Mapping[str, Any]) -> Response:
        """Check a file as publishing would, and store nothing. A 400 lists every problem in `details`."""
        return self.show_all(ValidProcessSerializer, definitions.validate(body["source"]))

    @extend_schema(exclude=True)
    @operation("definitions_read", needs=READERS, returns=DefinitionSerializer)
    def get(self, request: Request) -> Response:
        """Read the process named `validate`, whose URL this view would otherwise hide."""
        return self.show(DefinitionSerializer, self.named("validate"))


class FileSchema(FlowView):
    @operation("definitions_json_schema", needs=READERS, returns=OpenApiTypes.OBJECT)
    def get(self, request: Request) -> Response:
        """The JSON Schema of definition files, for editors."""
        return Response(language.json_schema())


class Definition(DefinitionView):
    @operation("definitions_read", needs=READERS, returns=DefinitionSerializer)
    def get(self, request: Request, name: str) -> Response:
        """The current version of a process, with its text."""
        return self.show(DefinitionSerializer, self.named(name))


class Versions(DefinitionView):
    @operation("definitions_versions", needs=READERS, query=PageQuery, returns=DefinitionSummarySerializer(many=True))
    def get(self, request: Request, name: str, query: Mapping[str, Any]) -> Response:
        """Every version of a process, newest first."""
        versions = ProcessDefinition.objects.filter(name=self.named(name).name).defer("source")
        return self.show_page(DefinitionSummarySerializer, versions, "-version")


class Version(DefinitionView):
    @operation("definitions_read_version", needs=READERS, returns=DefinitionSerializer)
    def get(self, request: Request, name: str, version: int) -> Response:
        """One version of a process, with its text."""
        return self.show(DefinitionSerializer, self.named(name, version))


class Switch(DefinitionView):
    @operation("definitions_switch", needs=[PUBLISH], body=SwitchSerializer, returns=DefinitionSummarySerializer)
    def post(self, request: Request, name: str, body: Mapping[str, Any]) -> Response:
        """Switch a process on or off. One that is off starts no instance, and those that are running go on."""
        switched = definitions.switch(self.named(name).name, on=body["enabled"], by=request.user)
        return self.show(DefinitionSummarySerializer, switched)
