"""Providers choose an error's code."""

from errorcodes.chains import causes
from errorcodes.codes import CONFLICT_CODES
from errorcodes.databases import classify, driver_error, is_database_error
from errorcodes.exceptions import EngineError


class ExceptionCodeProvider:
    """Subclass this and name it in CUSTOM_EXCEPTION_CODE_PROVIDER. One instance serves every thread."""

    def provide_code(self, error: EngineError) -> int | None:
        """The code for an error with no database error under it, or None."""
        return None

    def provide_persistence_code(self, error: Exception) -> int | None:
        """The code for a driver's error, or None. Where Django itself refused, `error` is Django's."""
        return None


class BuiltinProvider(ExceptionCodeProvider):
    def provide_code(self, error: EngineError) -> int | None:
        return error.builtin_code

    def provide_persistence_code(self, error: Exception) -> int | None:
        return classify(error).code


def is_conflict(error: BaseException) -> bool:
    """Whether a concurrent transaction caused the error. This is what codes 1 and 10000 mean, under any settings."""
    for link in causes(error):
        if isinstance(link, EngineError) and link.builtin_code:
            return link.builtin_code in CONFLICT_CODES
        if is_database_error(link):
            return classify(driver_error(link) or link).code in CONFLICT_CODES
    return False
