"""One error body for Django REST framework: `{type, message, code, retryable, details}`."""

from errorcodes.rest.handler import exception_handler
from errorcodes.rest.mixins import CodedErrorsMixin
from errorcodes.rest.schema import AutoSchema, ErrorSerializer

__all__ = ["AutoSchema", "CodedErrorsMixin", "ErrorSerializer", "exception_handler"]
