"""Gives each engine error its final code, once, as it leaves a block or a function."""

from __future__ import annotations

import logging
from collections.abc import Callable
from functools import wraps
from inspect import isasyncgenfunction, isgeneratorfunction
from types import TracebackType
from typing import Any, TypeVar, cast

from asgiref.sync import iscoroutinefunction

from errorcodes import conf
from errorcodes.chains import text_of
from errorcodes.codes import Code, is_reserved
from errorcodes.databases import classify, driver_error, is_database_error
from errorcodes.exceptions import EngineError, PersistenceError

logger = logging.getLogger("errorcodes")

Function = TypeVar("Function", bound=Callable[..., Any])


class assign_codes:
    """Code the engine errors and database errors that leave a block or a function. Others pass as they are.

    Put it outside the outermost `atomic()`: foreign keys fail at the commit.
    """

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if isinstance(error, EngineError):
            coded(error)
        elif error is not None and is_database_error(error):
            raise coded(error) from error

    async def __aenter__(self) -> None:
        pass

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.__exit__(kind, error, traceback)

    def __call__(self, function: Function) -> Function:
        if isgeneratorfunction(function) or isasyncgenfunction(function):
            raise TypeError("A generator runs after its call returns. Use `with assign_codes():` inside it.")

        def call(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        async def call_async(*args: Any, **kwargs: Any) -> Any:
            with self:
                return await function(*args, **kwargs)

        return cast(Function, wraps(function)(call_async if iscoroutinefunction(function) else call))


def coded(error: BaseException) -> EngineError:
    """Return an EngineError with its final code. Any other exception is wrapped in one. Never raises."""
    result = error if isinstance(error, EngineError) else _wrapped(error)
    try:
        # Choose a code unless that is done already. If a handler has changed it since, it is checked again.
        if not conf.get(conf.DISABLE) and vars(result).get("_assigned_code") != result.code:
            code = _choose(result)
            vars(result).update(code=code, _assigned_code=code)
    except Exception:
        logger.exception("No code could be assigned to a %s.", type(result).__name__)
    return result


def wraps_foreign_error(error: EngineError) -> bool:
    """Whether the message was copied from an arbitrary exception, and so was not written for a client to read."""
    return "_foreign" in vars(error)


def _wrapped(error: BaseException) -> EngineError:
    result: EngineError
    if is_database_error(error):
        failure = classify(driver_error(error) or error)
        result = PersistenceError(failure.message)
        result.http_status = failure.http_status
    else:
        result = EngineError(text_of(error))
        vars(result)["_foreign"] = True
    result.__cause__ = error
    return result


def _choose(error: EngineError) -> int:
    given, name = error.code, type(error).__name__
    guarded = conf.builtin_provider_is_on()
    underneath = driver_error(error)

    # Ignore the database error under a class that has a built-in code: a time limit, say, says more than it does.
    if guarded and (builtin := _ask(conf.BUILTIN_PROVIDER, error, None if error.builtin_code else underneath)):
        if given:
            logger.warning("Code %s cannot override the built-in code %s of a %s.", given, builtin, name)
        return builtin

    if not given and error.builtin_code != Code.BUSINESS_ERROR:
        given = _ask(conf.CUSTOM_PROVIDER, error, underneath)
    if guarded and is_reserved(given):
        logger.warning("Code %s is reserved, so a %s gets 0. Custom codes run from 20000 to 39999.", given, name)
        return 0
    return int(given)


def _ask(setting: str, error: EngineError, underneath: Exception | None) -> int:
    """Ask a provider for a code, or return 0. If it fails, that is logged, so that it never hides the real error."""
    try:
        if (provider := conf.provider(setting)) is None:
            return 0
        answer = provider.provide_code(error) if underneath is None else provider.provide_persistence_code(underneath)
        return EngineError(code=answer).code  # Validates the answer like any other code.
    except Exception:
        logger.exception("%s failed on a %s, and was passed over.", setting, type(error).__name__)
        return 0
