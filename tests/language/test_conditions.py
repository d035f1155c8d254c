from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.language.writing import definition, only_problem, process, step
from tests.shop.models import Customer, Invoice

HEAD = "record: Invoice\nvars: [{ name: x }, { name: y }]"
TASK = step("ask", "assignee: clerks, form: F", "userTask")
FORM = "{ name: F, actions: [approve, reject] }"


@dataclass
class Scope:
    record: Invoice
    vars: dict = field(default_factory=dict)
    action: str = "approve"

    def read(self, path):
        row = self.record
        for hop in path[:-1]:
            row = row and getattr(row, hop.name)
        return row and getattr(row, path[-1].attname)


def decision(text):
    return step("d", f'if: "{text}", then: end', "decision")


def compiled(text):
    return process(TASK, decision(text), head=HEAD, forms=FORM).steps["d"].condition.holds


@pytest.mark.parametrize(
    ("text", "holds"),
    [
        ("total == 0.10", True),
        ("total == x", True),
        ("vars.x > -1", True),
        ("0.2 <= total", False),
        ("Status == ISSUED", True),
        ("ISSUED != status", False),
        ("status == 'Sent to customer'", False),
        ("urgent || reminders == 0 && false", False),
        ("true || urgent && false", True),
        ("!urgent && !(total > 5)", True),
        ("customer == ACME", True),
        ("customer != 'acme'", False),
        ("customer == 7", True),
        ("customer.creditLimit < 5", False),
        ("customer.creditLimit >= 5", False),
        ("order.stage.name == null", True),
        ("order.stage != Open", True),
        ("dueDate < '2030-02-01'", True),
        ("sentAt == dueDate", True),
        ("sentAt > '2030-01-31T00:15'", True),
        ("y == dueDate", True),
        ("y > 1", False),
        ("y != 1", True),
        ("reminders == y", False),
        ("action == approve", True),
        ("action == 'reject'", False),
        (r"note == 'it\\'s'", True),
    ],
)
def test_a_condition(text, holds):
    record = Invoice(
        total=Decimal("0.1"),
        status="issued",
        note="it's",
        customer=Customer(pk=7, name="Acme"),
        due_date=date(2030, 1, 31),
        sent_at=datetime(2030, 1, 30, 23, 30, tzinfo=UTC),
    )
    assert compiled(text)(Scope(record, {"x": 0.1, "y": "2030-01-31"})) is holds


def test_true_is_not_one():
    assert not compiled("x == 1 || y")(Scope(Invoice(), {"x": True, "y": 1}))


def test_no_var_makes_a_condition_raise():
    tests = [compiled(f"x {sign} {other}") for sign in ("==", "<") for other in ("y", "total", "sentAt", "'a'", "null")]
    scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.datetimes().map(str)
    values = st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=3)

    @settings(derandomize=True, deadline=None, database=None)
    @given(values, values)
    def check(x, y):
        scope = Scope(Invoice(sent_at=datetime(2030, 1, 1, tzinfo=UTC)), {"x": x, "y": y})
        assert all(isinstance(holds(scope), bool) for holds in tests)

    check()


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("totl > 1", "Did you mean `total`?"),
        ("total = 1", "cannot be read from `= 1`"),
        ("total > 1 and urgent", "join with &&"),
        ("total >", "ends too soon"),
        ("total > '1'", "never match"),
        ("total", "not true or false"),
        ("status == ISUED", "Did you mean `issued`?"),
        ("number == abc", "Text goes in quotes"),
        ("customer > 1", "has no order"),
        ("customer == order", "different models"),
        ("dueDate > '31.1.2030'", "not an ISO date"),
        ("action == aprove", "Did you mean `approve`?"),
        ("customer.manager.password == 'x'", "is a password"),
        ("customer.__class__ == 1", "reaches only fields"),
        ("total.real == 1", "not a foreign key"),
        ("vars.z == 1", "declared var"),
        ("urgent == True", "Write `true`"),
        pytest.param("!" * 3000 + "urgent", "nests at most", id="deep"),
        pytest.param("x||" * 300_000 + "x", "at most 4,000 characters", id="long"),
    ],
)
def test_a_refused_condition(text, reason):
    problem = only_problem(definition(TASK, decision(text), head=HEAD, forms=FORM))
    assert (problem.step, problem.key) == ("d", "if")
    assert reason in problem.message
