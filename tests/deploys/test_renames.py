"""Instances, once-only marks and triggers follow a model or a field through `migrate`."""

from tests.deploys.releases import BOTH, POINT_AT_BILLING, move_order, state_only

#: Order 1 is done, 2 waits for its payment, 3 has started nothing, and 4 is deleted and waits to be filed.
SEED = """
manage("migrate")
done, waiting, idle, deleted = (Order.objects.create() for _ in range(4))
done.save(), waiting.save(), deleted.delete()
Payment.objects.create(order=done)
advance()
"""
FINISH = """
for record in apps.get_model({model!r}).objects.order_by("pk"):
    record.save()
    Payment(None, record.pk).save()
advance(timedelta(hours=2))
states("Fulfil")
show(sorted(Entry.objects.values_list("step", "key")))
show([Incident.objects.count(), Message.objects.count(), manage("flows check --strict")])
"""
FINISHED = [
    [["1", "completed"], ["2", "completed"], ["3", "completed"]],
    [["charge", 1], ["charge", 2], ["charge", 3], ["file", 4], ["ship", 1], ["ship", 2], ["ship", 3]],
    [0, 0, None],
]


def renamed(old):
    new = old.next()
    for pattern in ("sales/*.py", "sales/processes/*"):
        for name, other in (("Order", "Purchase"), ("total", "amount"), ("order", "purchase")):
            new.replace(pattern, name, other)
    new.migration(
        "sales.0002_rename",
        ["sales.0001_initial"],
        "RenameField('order', 'total', 'amount')",
        "RenameModel('Order', 'Purchase')",
        "RenameField('payment', 'order', 'purchase')",
    )
    return new


def test_a_model_and_its_fields_are_renamed(old):
    old.run(SEED)
    first_text = "show(ProcessDefinition.objects.get(name='Fulfil', version=1).source)\n"
    before, refusal, after, *outcome = renamed(old).run(
        f"{first_text}show(manage('migrate'))\n{first_text}{FINISH.format(model='sales.Purchase')}"
    )
    assert (refusal, after, outcome) == (None, before, FINISHED)


def test_a_rename_is_rolled_back(old):
    old.run(SEED)
    upgrade = "manage('migrate'); Purchase.objects.get(pk=3).save(); advance(); show(manage('migrate sales 0001'))"
    assert renamed(old).run(upgrade) == [None]
    assert old.run("manage('migrate')" + FINISH.format(model="sales.Order")) == FINISHED


def test_a_model_is_moved_with_its_table_to_another_app(old):
    old.run(SEED)
    new = old.next()
    creation = move_order(new, table="billing_order")
    new.migration("billing.0001_initial", ["sales.0001_initial"], state_only(creation))
    removal = state_only(POINT_AT_BILLING, "DeleteModel('Order')", database="AlterModelTable('Order', 'billing_order')")
    new.migration("sales.0002_move", BOTH, removal)
    assert new.run("show(manage('migrate'))" + FINISH.format(model="billing.Order")) == [None, *FINISHED]


def test_migrate_stops_at_what_it_cannot_infer_and_names_the_commands(old):
    old.run(SEED + "Ticket.objects.create()")
    new = old.next()
    creation = move_order(new, table="billing_order")
    new.migration(
        "billing.0001_initial",
        ["sales.0001_initial"],
        creation,
        "RunSQL('INSERT INTO billing_order SELECT id, total FROM sales_order')",
    )
    new.migration("sales.0002_copy", BOTH, POINT_AT_BILLING, "DeleteModel('Order')", "DeleteModel('Ticket')")
    new.replace("sales/models.py", "class Ticket(models.Model):\n    pass", "")
    new.replace("sales/flows.py", "models.Ticket, ", "")
    new.replace("sales/processes/*", "onCreate: Ticket", "onDelete: Parcel")
    commands = [
        "migrate",
        "flows rename sales.Order billing.Ordr",
        "flows rename sales.Parcel billing.Order",
        "flows rename sales.Order billing.Order.total",
        "flows forget sales.Parcel",
        "flows forget sales.Ticket",
        "flows rename sales.Order billing.Order",
        "migrate",
        "flows cancel --process Support --yes",
        "flows forget sales.Ticket",
        "migrate",
    ]
    said = new.run(f"for line in {commands}: show(manage(line))" + FINISH.format(model="billing.Order"))
    stop, misspelt, present, mixed, registered, live, done, second_stop, *rest = said
    assert "`manage.py flows rename sales.order billing.order`" in stop
    assert "`manage.py flows forget sales.ticket`" in second_stop and "sales.order" not in second_stop
    assert "no model billing.ordr" in misspelt and "still has sales.Parcel" in present and "two models" in mixed
    assert "sales.parcel is still registered" in registered and "`flows cancel --process Support`" in live
    assert [done, *rest] == [None, None, None, None, *FINISHED]


def test_migrate_stops_at_a_field_in_use_that_another_may_have_replaced(old):
    old.run(SEED)
    new = old.next()
    new.replace("sales/models.py", "total", "amount")
    new.replace("sales/processes/*", "total", "amount")
    addition = "AddField('order', 'amount', models.IntegerField(default=10))"
    new.migration("sales.0002_replace", ["sales.0001_initial"], "RemoveField('order', 'total')", addition)
    stop, *rest = new.run(
        "show(manage('migrate')); show(manage('flows rename sales.Order.total sales.Order.amount'))"
        + FINISH.format(model="sales.Order")
    )
    assert "Fulfil v1 names the field sales.order.total" in stop and "flows rename sales.order.total" in stop
    assert rest == [None, *FINISHED]


def test_an_old_name_that_is_used_again_belongs_to_the_new_model(old):
    old.run(SEED)
    new = renamed(old)
    new.add("sales/models.py", "class Order(models.Model):\n    pass\n")
    new.add("sales/flows.py", "flows.register(models.Order)\n")
    creation = "CreateModel('Order', [('id', models.BigAutoField(primary_key=True))])"
    new.migration("sales.0003_reuse", ["sales.0002_rename"], creation)
    said = new.run(
        """
        show(manage("migrate"))
        Order.objects.create(pk=3).save()
        Payment.objects.create(purchase_id=2)
        advance(timedelta(minutes=11))
        states("Fulfil")
        show(Incident.objects.open().get(process="Fulfil").message)
        """
    )
    assert said[:2] == [None, [["1", "completed"], ["2", "stalled"]]]
    assert "runs over sales.purchase, and its definition over sales.order" in said[2]
