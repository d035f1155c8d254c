"""The error body in OpenAPI."""

from typing import Any

from drf_spectacular import openapi
from drf_spectacular.utils import extend_schema_serializer
from rest_framework import serializers
from rest_framework.schemas.openapi import AutoSchema as DefaultAutoSchema

from errorcodes.rest.responses import ErrorRenderer

ERROR_STATUSES = {
    "400": "The request is not valid.",
    "401": "The request has no valid credentials.",
    "403": "The user may not do this.",
    "404": "There is no such thing.",
    "405": "The method is not allowed here.",
    "406": "No acceptable media type can be produced.",
    "409": "The request conflicts with the state of things, or with another transaction.",
    "413": "The body is too large.",
    "415": "The body's media type is not supported.",
    "429": "There have been too many requests.",
    "500": "The server failed.",
}
_RETRY_AFTER = {"description": "Seconds to wait. Sent when the error is retryable.", "schema": {"type": "integer"}}


# Named "CodedError" because many sites have an "Error" component of their own.
@extend_schema_serializer(component_name="CodedError")
class ErrorSerializer(serializers.Serializer[Any]):
    """The body of every error. Act on `code` and `retryable`: the message is for people, and may change."""

    type = serializers.CharField(help_text="The name of the error's class.")
    message = serializers.CharField(allow_blank=True)
    code = serializers.IntegerField(allow_null=True, help_text="A code of the glossary. Null if not an engine error.")
    retryable = serializers.BooleanField(help_text="Whether it is safe to send the same request again.")
    details = serializers.ListField(child=serializers.DictField(), help_text="Particulars, such as invalid fields.")


# @extend_schema on a method builds on the site's default class, which is DRF's own unless the site says otherwise.
# Extending that class too puts it after drf-spectacular's when the two are combined.
class AutoSchema(openapi.AutoSchema, DefaultAutoSchema):  # type: ignore[misc]
    """Adds the error body to every operation, under each error status that the view does not describe itself."""

    def get_operation(self, *args: Any, **kwargs: Any) -> dict[str, Any] | None:  # type: ignore[override]
        operation = super().get_operation(*args, **kwargs)
        if operation is None:
            return None
        body = self.resolve_serializer(ErrorSerializer(), "response")
        for status, description in ERROR_STATUSES.items():
            response = {"description": description, "content": {ErrorRenderer.media_type: {"schema": body.ref}}}
            if status in ("409", "429", "500"):
                response["headers"] = {"Retry-After": {**_RETRY_AFTER}}
            operation.setdefault("responses", {}).setdefault(status, response)
        return operation
