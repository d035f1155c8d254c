import asyncio
import sqlite3

import pytest
from django.db import OperationalError

import errorcodes
from errorcodes import Code, EngineError, OptimisticLockingError, PersistenceError, assign_codes, coded

ON, OFF, BUILTIN_OFF = None, "DISABLE_EXCEPTION_CODE", "DISABLE_BUILTIN_EXCEPTION_CODE_PROVIDER"
MATCH, NO_MATCH = OptimisticLockingError, EngineError
NOT_ASKED = object()

# mode, class, the raiser's codes, the custom provider's answers, result (or who decides it), warning
TABLE = {
    "off": (OFF, MATCH, [None, 0], [NOT_ASKED], 0, None),
    "off-raiser": (OFF, MATCH, [1000, 999999], [NOT_ASKED], "raiser", None),
    "builtin": (ON, MATCH, [None, 0], [NOT_ASKED], 1, None),
    "builtin-overridden": (ON, MATCH, [22222, 19999, 1], [NOT_ASKED], 1, "override"),
    "raiser": (ON, NO_MATCH, [20000, 22222, 39999], [NOT_ASKED], "raiser", None),
    "raiser-reserved": (ON, NO_MATCH, [1, 19999, 40000, -1], [NOT_ASKED], 0, "reserved"),
    "provider": (ON, NO_MATCH, [None, 0], [20000, 39999], "provider", None),
    "provider-reserved": (ON, NO_MATCH, [None], [-1, 1, 19999, 40000], 0, "reserved"),
    "provider-silent": (ON, NO_MATCH, [None], [0, None], 0, None),
    "builtin-off-raiser": (BUILTIN_OFF, MATCH, [1000, 999999, -1], [NOT_ASKED], "raiser", None),
    "builtin-off-provider": (BUILTIN_OFF, MATCH, [None], [888888, 1, -1], "provider", None),
    "builtin-off-silent": (BUILTIN_OFF, MATCH, [None], [0, None], 0, None),
}


class Declined(EngineError):
    builtin_code = Code.BUSINESS_ERROR


class TooSlow(EngineError):
    builtin_code = Code.TIME_LIMIT


def intercepted(error):
    with pytest.raises(EngineError) as caught, assign_codes(), assign_codes():
        raise error
    return caught.value


def caused(error, cause):
    error.__cause__ = cause
    return error


def busy():
    driver = sqlite3.OperationalError("database is locked")
    driver.sqlite_errorname = "SQLITE_BUSY"
    return caused(OperationalError(*driver.args), driver)


@pytest.mark.parametrize(
    "mode, cls, given, answer, result, warning",
    [
        pytest.param(mode, cls, given, answer, result, warning, id=f"{name}-{given}-{index}")
        for name, (mode, cls, givens, answers, result, warning) in TABLE.items()
        for given in givens
        for index, answer in enumerate(answers)
    ],
)
def test_precedence(settings, provider, caplog, mode, cls, given, answer, result, warning):
    if mode:
        setattr(settings, mode, True)
    provider.answer = 33333 if answer is NOT_ASKED else answer

    error = intercepted(cls("Failed.", given))

    assert error.code == {"raiser": given, "provider": answer}.get(result, result)
    assert type(error.code) is int
    assert provider.asked == ([] if answer is NOT_ASKED else [("general", error)])
    assert len(caplog.messages) == bool(warning)
    if warning:
        assert warning in caplog.messages[0]
        assert f"Code {given or answer} " in caplog.messages[0]


def test_without_a_custom_provider_the_code_is_zero():
    assert intercepted(EngineError("Failed.")).code == 0


def test_other_exceptions_pass_unseen(provider):
    with pytest.raises(KeyError), assign_codes():
        raise KeyError("name")
    assert provider.asked == []


def test_a_driver_error_at_any_depth_goes_to_the_persistence_method_alone(settings, provider):
    settings.DISABLE_BUILTIN_EXCEPTION_CODE_PROVIDER = True
    database_error = error = busy()
    for _ in range(5):
        error = caused(EngineError("Wrapped."), error)
    assert intercepted(error).code == 0
    assert provider.asked == [("persistence", database_error.__cause__)]


def test_a_provider_inherits_no_builtin_logic(settings):
    settings.DISABLE_BUILTIN_EXCEPTION_CODE_PROVIDER = True
    settings.CUSTOM_EXCEPTION_CODE_PROVIDER = "tests.errorcodes.providers.Silent"
    assert intercepted(busy()).code == 0


def test_the_builtin_provider_can_be_replaced(settings, provider):
    settings.BUILTIN_EXCEPTION_CODE_PROVIDER = settings.CUSTOM_EXCEPTION_CODE_PROVIDER
    provider.answer = 77
    assert intercepted(OptimisticLockingError("Stale.")).code == 77
    assert errorcodes.can_occur(77)


@pytest.mark.parametrize("answer", [RuntimeError("broken"), "22222", True, 22222.0])
def test_a_broken_provider_does_not_hide_the_error(provider, caplog, answer):
    provider.answer = answer
    error = EngineError("The real one.")
    assert intercepted(error) is error
    assert error.code == 0
    assert [record.levelname for record in caplog.records] == ["ERROR"]


def test_a_provider_that_cannot_be_imported_does_not_hide_the_error(settings):
    settings.CUSTOM_EXCEPTION_CODE_PROVIDER = "nowhere.Provider"
    assert intercepted(EngineError("The real one.")).message == "The real one."


def test_a_code_changed_on_the_way_up_is_checked_again():
    error = intercepted(EngineError("Failed."))
    error.code = 19999
    assert intercepted(error).code == 0


def test_database_errors_are_wrapped_with_the_feature_off(settings):
    settings.DISABLE_EXCEPTION_CODE = True
    error = intercepted(busy())
    assert (type(error), error.code, errorcodes.is_conflict(error)) == (PersistenceError, 0, True)


def test_an_error_that_was_handled_gives_no_code():
    error = EngineError("Unrelated.")
    error.__context__ = busy()
    assert (coded(error).code, errorcodes.is_conflict(error)) == (0, False)


@pytest.mark.parametrize("cls", [Declined, TooSlow])
def test_a_class_with_its_own_code_keeps_it_over_a_database_error(cls):
    error = intercepted(caused(cls("No."), busy()))
    assert (error.code, errorcodes.is_conflict(error)) == (cls.builtin_code, False)


def test_no_custom_provider_codes_a_business_error(settings, provider):
    settings.DISABLE_BUILTIN_EXCEPTION_CODE_PROVIDER = True
    provider.answer = 22222
    assert (intercepted(Declined("No.")).code, provider.asked) == (0, [])


def test_decorates_plain_and_async_functions():
    @assign_codes()
    def plain(value):
        raise OptimisticLockingError(value)

    @assign_codes()
    async def later(value):
        await asyncio.sleep(0)
        raise OptimisticLockingError(value)

    async def block(value):
        async with assign_codes():
            raise OptimisticLockingError(value)

    for call in (plain, lambda value: asyncio.run(later(value)), lambda value: asyncio.run(block(value))):
        with pytest.raises(EngineError, match="Stale") as caught:
            call("Stale.")
        assert caught.value.code == 1
    assert assign_codes()(abs)(-3) == 3


def test_refuses_to_decorate_a_generator():
    with pytest.raises(TypeError, match="generator"):
        assign_codes()(lambda: (yield))


def test_coded_lets_the_provider_see_any_exception(provider):
    provider.answer = 22222
    cause = TimeoutError("The partner is slow.")
    error = coded(cause)
    assert (type(error), error.code, error.message, error.__cause__) == (EngineError, 22222, str(cause), cause)


@pytest.mark.parametrize("base", [Exception, EngineError, SystemExit])
def test_coded_survives_an_unprintable_error_that_causes_itself(base):
    class Unprintable(base):
        def __init__(self):
            self.__cause__ = self

        def __str__(self):
            raise RuntimeError

    error = coded(Unprintable())
    assert (error.code, error.message, errorcodes.is_conflict(error)) == (0, "Unprintable", False)


@pytest.mark.parametrize(
    "mode, custom, possible",
    [
        (ON, False, {0, 1, 10001, 22222}),
        (ON, True, {0, 1, 10001, 22222}),
        (OFF, True, {0, 999, 22222, 40000}),
        (BUILTIN_OFF, False, {0, 999, 22222, 40000}),
        (BUILTIN_OFF, True, {0, 1, 999, 10001, 22222, 40000}),
    ],
)
def test_can_occur(settings, mode, custom, possible):
    if mode:
        setattr(settings, mode, True)
    settings.CUSTOM_EXCEPTION_CODE_PROVIDER = "tests.errorcodes.providers.Silent" if custom else None
    assert set(filter(errorcodes.can_occur, [0, 1, 999, 10001, 22222, 40000])) == possible
