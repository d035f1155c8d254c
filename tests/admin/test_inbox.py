import pytest

from flows.models import UserTask
from flows.testing import advance
from tests.admin import scenes
from tests.admin.pages import confirm, said, text, url
from tests.shop.models import Invoice
from tests.support import fresh, publish

APPROVE = {"flows-action": "approve"}


@pytest.fixture
def task(shop):
    scenes.invoices(1, "InvoiceApproval", note="As quoted")
    scenes.finish_tasks("Finance", 1)
    scenes.finish_tasks("Legal", 1)
    return UserTask.objects.open().get()


@pytest.fixture
def manager(shop, staff):
    return staff(groups=[shop.groups["Managers"]])


def form_of(client, task):
    return confirm(client, url("usertask_change", task.pk), total="1200.00", note="As quoted")


def test_a_task_needs_no_permission_and_shows_only_its_forms_fields(task, manager):
    assert url("usertask_change", task.pk) in manager.get(url("usertask_changelist")).text
    page = text(manager.get(url("usertask_change", task.pk)))
    assert "Number INV-2041 Customer · name Harbour Freight Urgent No" in page and "Status" not in page
    assert said(form_of(manager, task)(due_date="2030-01-31", **APPROVE)) == ["Completed: Decide, Approve."]
    invoice = Invoice.objects.get()
    assert (invoice.status, str(invoice.due_date)) == ("approved", "2030-01-31")
    assert "Harbour Freight" not in manager.get(url("usertask_change", task.pk)).text


def test_another_persons_task_is_closed_to_them(task, staff):
    stranger, overseer, address = staff(), staff("view_usertask"), url("usertask_change", task.pk)
    assert not stranger.get(url("usertask_changelist", all=1)).context["rows"]
    assert stranger.get(address).status_code == overseer.post(address, APPROVE).status_code == 403
    assert overseer.get(url("usertask_changelist", all=1)).context["rows"] == [task]
    assert "INV-2041" not in overseer.get(address).text
    page = staff("view_usertask", "view_invoice").get(address).text
    assert "As quoted" in page and "Harbour Freight" not in page


def test_a_task_about_a_deleted_record_shows_its_last_values(shop, invoice, manager):
    forms = "{name: Look, forEntity: Invoice, fields: [number, customer.name]}"
    publish("look userTask: assignee: Managers, form: Look", head="trigger: {onDelete: Invoice}", forms=forms)
    invoice.customer.delete()
    advance()
    assert "Number A-1 Customer · name -" in text(manager.get(url("usertask_change", UserTask.objects.get().pk)))


def test_a_gates_refusal_keeps_the_task_and_what_was_typed(task, manager):
    page = text(form_of(manager, task)(total="0", note="Free of charge", **APPROVE))
    assert "An invoice needs a total before it is approved. (code 9)" in page and "Free of charge" in page
    assert (fresh(task).state, Invoice.objects.get().total) == ("open", 1200)


def test_a_wrong_value_or_action_is_refused(task, manager):
    submit = form_of(manager, task)
    assert "Enter a number." in text(submit(total="much", **APPROVE))
    assert "Choose one of the actions approve, reject." in text(submit())
    assert fresh(task).state == "open"


def test_a_field_left_alone_does_not_undo_a_newer_edit(task, manager):
    submit = form_of(manager, task)
    Invoice.objects.update(total=999)
    submit(note="Checked", status="paid", **APPROVE)
    assert Invoice.objects.values_list("total", "note", "status").get() == (999, "Checked", "approved")


def test_a_field_of_several_lines_that_is_left_alone_is_not_written(task, manager):
    Invoice.objects.update(note=" One\nTwo\n")
    submit = form_of(manager, task)
    Invoice.objects.update(note="Newer")
    submit(**{"note": " One\r\nTwo\r\n", "initial-note": " One\r\nTwo\r\n"}, **APPROVE)
    assert Invoice.objects.values_list("note", "status").get() == ("Newer", "approved")


def test_submitting_twice_completes_once(task, manager):
    submit = form_of(manager, task)
    submit(**APPROVE)
    assert said(submit(**{"flows-action": "reject"})) == ["The task has already been completed. (code 11)"]
    assert Invoice.objects.get().status == "approved"


def test_a_claimed_task_leaves_the_others_inboxes(task, shop, manager, staff):
    colleague, address = staff(groups=[shop.groups["Managers"]]), url("usertask_change", task.pk)
    submit = form_of(colleague, task)
    manager.post(address, {"claim": "take"})
    assert not colleague.get(url("usertask_changelist")).context["rows"]
    assert "Someone else has claimed the task." in text(submit(**APPROVE))
    manager.post(address, {"claim": "release"})
    assert colleague.get(url("usertask_changelist")).context["rows"] == [task]
