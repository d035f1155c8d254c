"""How bodies are read and written, whatever the site's REST_FRAMEWORK says."""

from __future__ import annotations

from collections.abc import Iterable
from typing import IO, Any

from rest_framework.exceptions import ParseError
from rest_framework.negotiation import DefaultContentNegotiation
from rest_framework.parsers import BaseParser
from rest_framework.renderers import BaseRenderer, JSONRenderer
from rest_framework.request import Request
from rest_framework.utils import json

from errorcodes.rest.refusals import BadRequest, RequestDataTooBig

#: The largest request body. It has room for the largest definition, escaped as a JSON string.
BODY_BYTES = 4 * 1024 * 1024


class Renderer(JSONRenderer):
    # Escape all but ASCII: echoed input may hold half of a surrogate pair, which UTF-8 cannot encode.
    ensure_ascii = True
    compact = True
    strict = True


class JSONParser(BaseParser):
    media_type = "application/json"

    def parse(self, stream: IO[bytes], media_type: str | None = None, parser_context: Any = None) -> Any:
        try:
            return json.loads(_body(parser_context))
        except RecursionError:
            raise ParseError("The body is nested too deeply.") from None
        except ValueError as error:
            raise ParseError(f"The body is not JSON: {error}") from error


class DefinitionFileParser(BaseParser):
    """Takes a definition file as it is saved, in place of `{"source": ...}`."""

    media_type = "application/yaml"

    def parse(self, stream: IO[bytes], media_type: str | None = None, parser_context: Any = None) -> Any:
        try:
            return {"source": _body(parser_context).decode()}
        except UnicodeDecodeError as error:
            raise ParseError("The definition is not UTF-8. Save it as UTF-8.") from error


class Negotiation(DefaultContentNegotiation):
    def select_renderer(
        self, request: Request, renderers: Iterable[BaseRenderer], format_suffix: str | None = None
    ) -> tuple[BaseRenderer, str]:
        return Renderer(), Renderer.media_type


def checked_length(request: Request) -> int:
    """Check the request's Content-Length and return it, without reading the body."""
    stated = str(request.META.get("CONTENT_LENGTH") or 0)
    # Refuse a body of unknown length. DRF would treat it as empty, and so lose a `dry_run`.
    if not stated.isdecimal() or (stated == "0" and "Transfer-Encoding" in request.headers):
        raise BadRequest("Send the body with a Content-Length.")
    if float(stated) > BODY_BYTES:
        raise RequestDataTooBig(f"A body may be at most {BODY_BYTES // 1024**2} MB.")
    return int(stated)


def _body(parser_context: Any) -> bytes:
    """Read the body through Django, which enforces DATA_UPLOAD_MAX_MEMORY_SIZE. The parser's stream does not."""
    body: bytes = parser_context["request"].body
    return body
