import copy
import pickle
from dataclasses import dataclass

import pytest

from errorcodes import Code, EngineError, OptimisticLockingError, coded


class Declined(EngineError):
    code = 22222

    def __init__(self, card, *, amount):
        super().__init__(f"Card {card} cannot pay {amount}.")
        self.amount = amount


class NeverCallsSuper(EngineError):
    code = 22223

    def __init__(self, account):
        self.account = account

    def __str__(self):
        return f"Account {self.account} is closed."


@dataclass(frozen=True)
class Frozen(EngineError):
    reason: str
    code: int = 22224


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, lambda error: pickle.loads(pickle.dumps(error))])
@pytest.mark.parametrize(
    "error, code, message",
    [
        (EngineError("Failed.", 30000), 30000, "Failed."),
        (OptimisticLockingError("Stale."), 1, "Stale."),
        (Declined(4, amount=9), 22222, "Card 4 cannot pay 9."),
        (NeverCallsSuper(account=7), 22223, "Account 7 is closed."),
        (Frozen("Cold."), 22224, "Cold."),
    ],
)
def test_a_copy_keeps_its_code_and_message(caplog, clone, error, code, message):
    twin = coded(clone(coded(error)))
    assert (type(twin), twin.code, twin.message, str(twin), twin.details) == (type(error), code, message, message, [])
    assert caplog.messages == []


def test_the_code_is_always_a_plain_int():
    class Enumerated(EngineError):
        code = Code.DEADLOCK

    assigned, cleared = EngineError("Failed."), EngineError("Failed.", 22222)
    assigned.code, cleared.code = Code.DEADLOCK, None
    codes = [error.code for error in (Enumerated("Failed."), EngineError("Failed.", Code.DEADLOCK), assigned, cleared)]
    assert codes == [10000, 10000, 10000, 0]
    assert set(map(type, codes)) == {int}


def test_a_code_that_is_no_integer_is_refused():
    with pytest.raises(TypeError, match="integer or None, not 'declined'"):
        EngineError("Failed.", "declined")
