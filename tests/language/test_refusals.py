"""Each mistake gives one problem, with its own reason."""

import pytest

from flows.language import parse
from flows.language.schema import FAILURE_KEYS
from tests.language.writing import definition, only_problem, problems, step

MAIL = "to: a@shop.example, subject: s, body: b"
CALL = "delegate: noop"
SET = "setField: note, value: x"
FAILURE_VALUES = dict(
    zip(FAILURE_KEYS, ["{ count: 1, every: PT1S }", "end", "{ No: end }", "PT1S", "mail", "noop"], strict=True)
)


def assert_refused(text, key, reason):
    problem = only_problem(text)
    assert reason in problem.message
    assert problem.key == key


@pytest.mark.parametrize("key", FAILURE_KEYS)
@pytest.mark.parametrize(
    ("kind", "args", "reason"),
    [
        ("serviceTask", SET + ",", "refused by the model's own gates"),
        ("serviceTask", "call: noop,", "Bind it with `delegate`"),
        ("serviceTask", "", "Bind it with `delegate`"),
        ("serviceTask", f"notify: {{ {MAIL}, forEach: Recipient }},", "`outcome` and an `onNotifyFailed`"),
        ("script", CALL + ",", "no call to fail"),
        ("userTask", "assignee: clerks,", "no call to fail"),
        ("decision", "if: urgent, then: end,", "no call to fail"),
        ("wait", "after: P1D,", "no call to fail"),
        ("end", "", "no call to fail"),
    ],
)
def test_a_failure_key_where_nothing_can_fail(kind, args, reason, key):
    assert_refused(definition(step("noop", f"{args} {key}: {FAILURE_VALUES[key]}", kind)), key, reason)


@pytest.mark.parametrize(
    ("args", "key", "reason"),
    [
        *((f"{CALL}, retry: {{ count: {n}, every: PT1S }}", "count", "whole number") for n in (0, 2.5, "true", '"3"')),
        *((f"{CALL}, timeLimit: {d}", "timeLimit", "ISO 8601") for d in ("30s", 30, "00:30:00", "-PT1S", "P", "P1DT")),
        (f"{CALL}, timeLimit: PT0S", "timeLimit", "positive"),
        (f"{CALL}, timeLimit: P101Y", "timeLimit", "100 years"),
        (f"{CALL}, timeLimit: P999999999999D", "timeLimit", "100 years"),
        (f"{CALL}, retry: 3", "retry", "count: 3, every: PT30S"),
        (f"{CALL}, retry: {{ count: 1 }}", "every", "required"),
        (f"{CALL}, retry: {{ count: 1, evry: PT1S }}", "evry", "Did you mean `every`?"),
        (f"{CALL}, retry: {{ count: 1, every: PT1S, backoff: 0.5 }}", "backoff", "from 1"),
        (f"{CALL}, retry: {{ count: 1, every: PT1S, jitter: 2 }}", "jitter", "from 0 to 1"),
        (f"{CALL}, retry: {{ count: 1, every: PT1S, maxEvery: PT2S }}", "maxEvery", "Add a `backoff`"),
        (f"{CALL}, retry: {{ count: 1, every: PT9S, backoff: 2, maxEvery: PT2S }}", "maxEvery", "shorter"),
        (f"{CALL}, onerror: end", "onerror", "Did you mean `onError`?"),
        (f"{CALL}, onError: null", "onError", "no value"),
        (f"{CALL}, onError: a", "onError", "to itself"),
        (f"{CALL}, catch: {{ No: a }}", "No", "to itself"),
        (f"{CALL}, catch: {{}}", "catch", "1 or more"),
        (f"{CALL}, next: b", "next", "no step `b`"),
        (f"{CALL}, next: join", "next", "in none"),
        (f"{CALL}, assignee: clerks", "assignee", "kind `userTask`"),
        (f"{CALL}, {SET}", "delegate", "exactly one shape"),
        (f"{CALL}, produces: [x]", "produces", "not declared"),
        (f"{CALL}, fields: {{ a: [1] }}", "a", "single value"),
        (f"{CALL}, fields: {{ a: '{{error}}' }}", "a", "only by a setter"),
        (f"{CALL}, delegate: noop", "delegate", "twice"),
        ("delegate: nop", "delegate", "Did you mean `noop`?"),
        ("delgate: noop", "delgate", "Did you mean `delegate`?"),
        ("", None, "delegate of its own name"),
        (f"topic: {'t' * 101}", "topic", "at most 100"),
        ("compensate: true", "compensate", "no step has an `undo`"),
        ("compensate: false", "compensate", "does nothing"),
        (f"{SET}, fields: {{ a: 1 }}", "fields", "does nothing"),
        ("setField: note", "value", "needs a value"),
        ("setField: note, value: ' '", "value", "blank"),
        ("setField: note, value: {error}", "value", "in quotes"),
        ("setField: note, value: '{error}'", "value", "no `onError` or `catch` route reaches"),
        ("setField: note, value: 'Why: {errorCode}'", "value", "whole value"),
        ("setField: note, value: '{number}'", "value", "does not fill in"),
        ("setField: note, value: '{now}'", "value", "date or datetime"),
        ("setField: status, value: snet", "value", "Did you mean `sent`?"),
        ("setField: reminders, value: 2.5", "value", "integer"),
        (f"setField: reminders, value: {'9' * 30}", "value", "less than or equal"),
        ("setField: total, value: 1.234", "value", "2 decimal places"),
        ("setField: urgent, value: yes", "value", "`true` or `false`"),
        (f"setField: number, value: {'x' * 21}", "value", "at most 20"),
        ("setField: id, value: 1", "setField", "primary key"),
        ("setField: customer.name, value: x", "setField", "flows.register(Customer)"),
        ("setField: order.stage.name, value: x", "setField", "one hop"),
        ("setRelationField: note, value: x", "setRelationField", "Use `setField`"),
        ("clearField: note, value: x", "value", "takes no value"),
        ("clearField: total", "clearField", "cannot be empty"),
        ("set: { note: x, order.note: y }", "set", "one record"),
        ("set: { note: x, Note: y }", "set", "twice"),
        ("notify: { to: a@, subject: s, body: b }", "to", "not an email address"),
        ("notify: { to: customer, subject: s, body: b }", "to", "not text"),
        ("notify: { to: '@config:SECRET_KEY', subject: s, body: b }", "to", 'FLOWS["CONFIG"]'),
        (f"notify: {{ {MAIL}, html: '{{error}}' }}", "html", "only by a setter"),
        (f"notify: {{ {MAIL}, html: '{{vars.pin}}' }}", "html", "secret"),
        (f"notify: {{ {MAIL}, html: '{{customer.manager.password}}' }}", "html", "password"),
        (f"notify: {{ {MAIL}, html: '{{record.number}}' }}", "html", "for a `forEach`"),
        (f"notify: {{ {MAIL}, html: 'a {{ b' }}", "html", "for a brace"),
        (f"notify: {{ {MAIL}, outcome: reference }}", "outcome", "64 characters"),
        (f"notify: {{ {MAIL}, attach: recordPrint }}", "attach", "for a `forEach`"),
        (f"notify: {{ {MAIL}, attach: print, forEach: Payment }}", "attach", "no document"),
        (f"notify: {{ {MAIL}, forEach: Customer }}", "forEach", "exactly one foreign key"),
    ],
)
def test_a_service_task(args, key, reason):
    head = "record: Invoice\nvars: [{ name: pin, clearAfter: a }]"
    assert_refused(definition(step("a", args), head=head), key, reason)


@pytest.mark.parametrize(
    ("kind", "args", "key", "reason"),
    [
        ("task", "", "kind", "`userTask`"),
        ("decision", "if: urgent", "then", "required"),
        ("decision", "if: urgent, then: end, else: end, next: end", "next", "never be taken"),
        ("decision", "if: action == ok, then: end", "if", "no `userTask`"),
        ("userTask", "assignee: personal", "assignee", "path"),
        ("userTask", "assignee: clerks, extraRoles: [x]", "extraRoles", "path"),
        ("userTask", "assignee: { path: customer, fallback: clerks }", "path", "not a user"),
        ("userTask", "assignee: { path: customer.manager }", "fallback", "required"),
        ("userTask", "assignee: clerks, form: F", "form", "no entry `F`"),
        ("userTask", "assignee: clerks, separateFrom: [b]", "separateFrom", "not a user task"),
        ("userTask", "assignee: clerks, expire: { until: note, then: end }", "until", "not a date"),
        ("wait", "", "args", "something to wait for"),
        ("wait", "after: P1D, until: dueDate", "until", "one ending"),
        ("wait", "after: P1D, when: urgent", "when", "wait for an event"),
        ("wait", "onCreate: Payment", "via", "`invoice`"),
        ("wait", "onCreate: Payment, via: name", "via", "does not point at"),
        ("wait", "onCreate: Invoice", "onCreate", "never end"),
        ("wait", "onTransition: Recipient, via: invoice", "onTransition", "without a status"),
        ("wait", "onUpdate: Invoice, when: vars.x == 1", "when", "only fields"),
        ("wait", "message: m, if: urgent", "if", "one ending"),
        ("wait", "message: m, via: invoice", "via", "wait for an event"),
        ("wait", "after: P1D, key: number", "key", "wait for a message"),
        ("wait", "if: urgent, when: urgent", "when", "wait for an event"),
        ("wait", "message: m, into: x", "into", "not declared"),
        ("wait", "message: m, key: vars.x", "key", "not declared"),
        ("wait", "message: m, key: numbr", "key", "Did you mean `number`?"),
        ("wait", "message: m, key: dueDate", "key", "a key is text or a number"),
        ("wait", "if: total", "if", "not true or false"),
        ("wait", "if: customer.creditLimit > 0", "if", "`flows.register(Customer)`"),
        ("parallel", "branches: [b], next: end", "branches", "2 or more"),
    ],
)
def test_another_kind_of_step(kind, args, key, reason):
    assert_refused(definition(step("a", args, kind)), key, reason)


FORK = step("f", "branches: [a, b], next: end", "parallel")


@pytest.mark.parametrize(
    ("steps", "reason"),
    [
        ([step("a", f"{CALL}, next: end"), step("b", CALL), step("c", "", "end")], "`b`: nothing reaches"),
        ([step("a", CALL), step("a", CALL)], "also names the step"),
        ([step("end", CALL)], "only a step of kind `end`"),
        ([step("join", CALL)], "names no step"),
        ([step("(undo)", CALL)], "makes its undos"),
        (["{ name: a, kind: serviceTask, next: end }"], "under the step's `args`"),
        ([step("a", SET), step("b", "if: urgent, then: a", "decision")], "`a`, `b` form a cycle"),
        ([FORK.replace("end", "c"), step("a", SET), step("b", SET), step("c", f"{SET}, next: f")], "form a cycle"),
        ([FORK, step("a", f"{CALL}, onError: end"), step("b", CALL)], "never routes to an end"),
        ([FORK, step("a", f"{CALL}, next: z"), step("b", CALL), step("z", "", "end")], "never routes to an end"),
        ([FORK, step("a", f"{CALL}, next: b"), step("b", CALL)], "shares no step"),
        ([FORK.replace("end", "c"), step("a", f"{CALL}, next: c"), step("b", CALL), step("c", CALL)], "the main flow"),
        ([step("f", "branches: [a, b]", "parallel"), step("a", CALL), step("b", CALL)], "follows the branches"),
    ],
)
def test_routing(steps, reason):
    assert reason in only_problem(definition(*steps)).message


ABORT = "record: Invoice\nabortOn: { status: [void], then: z }"


@pytest.mark.parametrize(
    ("head", "steps", "reason"),
    [
        ("trigger: { onCreate: Invoce }", [step("a", SET)], "Did you mean `Invoice`?"),
        ("triger: { onCreate: Invoice }", [step("a", SET)], "Did you mean `trigger`?"),
        ("trigger: { oncreate: Invoice }", [step("a", SET)], "Did you mean `onCreate`?"),
        ("trigger: { onCreate: Customer }", [], "not a registered model"),
        ("trigger: { onCreate: Invoice, onUpdate: Invoice }", [], "exactly one"),
        ("trigger: { onTransition: Recipient }", [], "without a status"),
        ("trigger: { onCreate: Invoice, businessKeyStrategy: timestamp }", [], "Add a `businessKey`"),
        ("trigger: { onCreate: Invoice, businessKey: total, businessKeyStrategy: timestamp }", [], "cannot hold"),
        ("trigger: { onCreate: Invoice }\nrecord: Invoice", [], "already names the model"),
        ("trigger: { onDelete: Invoice, repeat: true }", [], "deleted only once"),
        ("trigger: { onDelete: Invoice }", [step("a", SET)], "when it is gone"),
        ("trigger: { onDelete: Invoice }\nwhenDeleted: refuse", [], "when it is gone"),
        ("trigger: { onDelete: Invoice }\nabortOn: { status: void }", [], "when it is gone"),
        ("trigger: { onDelete: Invoice }", [step("a", f"notify: {{ {MAIL}, outcome: delivery }}")], "when it is gone"),
        ("trigger: { onDelete: Invoice }", [step("a", "if: urgent", "wait")], "when it is gone"),
        ("trigger: { onMessage: m, onCreate: Invoice }", [], "exactly one"),
        ("trigger: { onMessage: m }", [step("a", SET)], "needs a record"),
        ("trigger: { onMessage: m }\nrecord: Invoce", [step("a", SET)], "Did you mean `Invoice`?"),
        ("trigger: { onMessage: m, when: urgent }", [], "Give the process a `record`"),
        ("trigger: { onMessage: m, businessKey: number }", [], "Give the process a `record`"),
        ("trigger: { onMessage: m, repeat: true }", [], "every message starts an instance"),
        ("trigger: { onMessage: m, businessKeyStrategy: timestamp }", [], "none is ever blank"),
        ("trigger: { onMessage: m, into: x }", [], "not declared"),
        ("trigger: { onCreate: Invoice, into: x }\nvars: [{ name: x }]", [], "without `onMessage`"),
        ("trigger: { onMessage: m }", [step("a", "message: m", "wait")], "another name"),
        ("vars: [{ name: x, clearAfter: a }]", [step("a", "message: m, key: x.id", "wait")], "is a secret"),
        ("record: Invoice\nvars: [{ name: order }]", [step("a", "message: m, into: order", "wait")], "also a field"),
        ("record: Invoice\nvars: [{ name: note }]", [step("a", "message: m, key: note", "wait")], "both a field"),
        ("vars: [{ name: x, clearAfter: a }]", [step("a", f"notify: {{ {MAIL}, html: '{{x.y}}' }}")], "is a secret"),
        ("", [step("a", SET)], "needs a record"),
        ("record: Tenant", [step("a", "setField: status, value: requested")], "nothing in the lifecycle"),
        ("vars: [{ name: x }, { name: x }]", [], "declared twice"),
        ("vars: [{ name: x, clearAfter: z }]", [], "no step `z`"),
        ("record: Invoice\nvars: [{ name: urgent }]", [step("a", "if: urgent, then: end", "decision")], "both a field"),
        (ABORT, [], "no step `z`"),
        (ABORT, [step("a", CALL), step("z", SET)], "must not be reachable"),
        (ABORT, [step("a", f"{CALL}, next: end"), step("z", CALL)], "neither a setter"),
        (ABORT, [step("a", f"{CALL}, next: end"), step("z", f"{SET}, next: a")], "last step to run"),
    ],
)
def test_the_keys_of_a_process(head, steps, reason):
    assert reason in only_problem(definition(*steps, head=head)).message


@pytest.mark.parametrize(
    ("form", "reason"),
    [
        ("{ name: F, actions: [approve, reject] }", "a decision must follow"),
        ("{ name: F, editable: [status] }", "only the flow moves"),
        ("{ name: F, editable: [id] }", "primary key"),
        ("{ name: F, editable: [order.note] }", "another model"),
        ("{ name: F, fields: [totl] }", "Did you mean `total`?"),
        ("{ name: F, forEntity: Order }", "the form is for `Order`"),
        ("{ name: F }, { name: G }", "Form `G`: no user task"),
        ("{ name: F }, { name: F }", "another form"),
    ],
)
def test_a_form(form, reason):
    assert reason in only_problem(definition(step("a", "assignee: clerks, form: F", "userTask"), forms=form)).message


def test_a_catch_on_a_code_that_the_settings_rule_out(settings):
    text = definition(step("a", f"{CALL}, catch: {{ 10000: end }}"))
    assert parse(text)[0].steps["a"].failure.catch == {10000: None}
    settings.DISABLE_EXCEPTION_CODE = True
    assert_refused(text, "10000", "error code settings")


def test_every_problem_comes_at_once_with_its_place():
    text = definition(
        step("a", "delegate: gone, retry: 3, next: nowhere"),
        step("b", "setField: totl, value: 1"),
        head="trigger: { onCreate: Invoice, repeat: 1 }",
    )
    found = problems(text + "entities: []\n")
    assert [(p.line, p.process, p.step, p.key) for p in found] == [
        (3, "P", None, "repeat"),
        *((5, "P", "a", key) for key in ("delegate", "retry", "next")),
        (6, "P", "b", "setField"),
        (7, None, None, "entities"),
    ]
    assert all(text.split("\n")[p.line - 1][p.column - 1 :].startswith(p.key) for p in found[:-1])
    assert found[2].message.startswith("Process `P`, step `a`, key `retry`: ")
    assert "Django models" in found[-1].message
