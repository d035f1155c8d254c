"""What we rely on in Django's models and queries that it does not document. Each docstring names who relies on it."""

import copy
import inspect
import pickle

import django
import pytest
from django.apps import apps
from django.core.files.base import ContentFile
from django.db import connection, models
from django.db.models import F, QuerySet, TextField, Value
from django.db.models.base import ModelState
from django.db.models.enums import ChoicesType
from django.db.models.expressions import DatabaseDefault
from django.db.models.functions import Cast
from django.db.models.lookups import In
from django.db.models.query import ModelIterable
from django.db.models.query_utils import DeferredAttribute
from django.db.models.signals import post_save
from django.dispatch import Signal

from flows.models import Started, Token
from tests.shop.models import Account, CreditNote, Customer, Document, Invoice, InvoiceProxy, Stage, Tenant


def parameters(function):
    return list(inspect.signature(function).parameters)


def test_a_save_is_made_of_these_methods():
    """flows/records/observers.py looks for overrides of them."""
    assert {"save", "save_base", "_save_parents", "_save_table", "_do_update"} <= vars(models.Model).keys()


@pytest.mark.django_db(transaction=True)
def test_save_table_is_called_for_each_table_in_one_transaction_and_says_if_the_row_was_there(monkeypatch):
    """flows/hooks/saves.py"""
    seen, save_table = [], models.Model._save_table

    def traced(row, **options):
        was_there = save_table(row, **options)
        seen.append((options["cls"], bool(was_there), connection.in_atomic_block))
        return was_there

    invoice = Invoice.objects.create()
    monkeypatch.setattr(
        CreditNote,
        "_save_table",
        lambda row, *args, **kwargs: traced(row, **dict(zip(parameters(save_table)[1:], args, strict=False)), **kwargs),
    )
    CreditNote(invoice_ptr=invoice).save()
    assert seen == [(Invoice, True, True), (CreditNote, False, True)]


@pytest.mark.django_db
def test_save_table_writes_only_the_update_fields_that_it_is_given():
    """flows/hooks/saves.py"""
    customer = Customer.objects.create()
    customer.name = customer.email = "new"
    customer._save_table(cls=Customer, using="default", update_fields=["name"])
    assert Customer.objects.values_list("name", "email").get() == ("new", "")


def test_has_listeners_counts_receivers_for_the_sender_and_for_any():
    """flows/records/observers.py"""
    for sender, expected in ((Stage, True), (None, True), (Customer, False)):
        signal = Signal()
        signal.connect(lambda **kwargs: None, sender, weak=False)
        assert signal.has_listeners(Stage) is expected


def test_only_these_of_djangos_fields_define_pre_save():
    """flows/records/observers.py"""
    fields = {kind for kind in vars(models).values() if isinstance(kind, type) and issubclass(kind, models.Field)}
    stock = {models.Field, models.DateField, models.DateTimeField, models.TimeField, models.FileField}
    assert {kind for kind in fields if "pre_save" in vars(kind)} == stock


def test_a_new_object_holds_a_database_default_as_database_default():
    """flows/records/values.py"""
    default = models.IntegerField(db_default=1).get_default()
    assert isinstance(default, DatabaseDefault) and default == copy.copy(default)


def test_iterable_class_is_model_iterable_unless_a_queryset_makes_something_else():
    """flows/records/managers.py"""
    assert Stage.objects.all()._iterable_class is ModelIterable
    assert Stage.objects.values()._iterable_class is not ModelIterable


@pytest.mark.django_db
def test_clear_where_drops_a_managers_filter():
    """flows/records/managers.py"""
    hidden, accounts = Account.objects.create(code="a", hidden=True), Account.objects.all()
    accounts.query.clear_where()
    assert list(accounts) == [hidden]


@pytest.mark.skipif(django.VERSION < (6, 1), reason="needs fetch modes")
@pytest.mark.django_db
def test_fetch_peers_loads_a_deferred_column_through_fetch_many(monkeypatch):
    """flows/hooks/loads.py"""
    seen, fetch_many = [], DeferredAttribute.fetch_many
    monkeypatch.setattr(
        DeferredAttribute,
        "fetch_many",
        lambda self, rows: [seen.append((self.field.name, rows)), fetch_many(self, rows)],
    )
    Stage.objects.bulk_create([Stage(), Stage()])
    stages = list(Stage.objects.fetch_mode(models.FETCH_PEERS).defer("name"))
    assert (stages[0].name, seen) == ("", [("name", stages)])


def test_meta_swapped_is_unset_for_a_model_in_use():
    """flows/registry.py"""
    assert not CreditNote._meta.swapped


def test_save_table_takes_these_parameters_in_this_order():
    """flows/hooks/saves.py"""
    expected = ["self", "raw", "cls", "force_insert", "force_update", "using", "update_fields"]
    assert parameters(models.Model._save_table) == expected


@pytest.mark.django_db
def test_save_base_calls_save_table_and_then_sends_post_save(monkeypatch):
    """flows/hooks/saves.py"""
    seen = []

    def trace(name):
        def traced(row, *args, **kwargs):
            seen.append(f"{name} begins")
            result = getattr(models.Model, name)(row, *args, **kwargs)
            seen.append(f"{name} ends")
            return result

        monkeypatch.setattr(Stage, name, traced)

    def receiver(**kwargs):
        seen.append("post_save")

    trace("save_base")
    trace("_save_table")
    post_save.connect(receiver, sender=Stage)
    Stage().save()
    post_save.disconnect(receiver, sender=Stage)
    assert seen == ["save_base begins", "_save_table begins", "_save_table ends", "post_save", "save_base ends"]


@pytest.mark.django_db
def test_a_loaded_object_is_only_its_dict_and_a_model_state():
    """flows/db/bulk.py builds objects without calling their class."""
    loaded = Stage.objects.get(pk=Stage.objects.create(name="new").pk)
    built = Stage.__new__(Stage)
    vars(built).update(id=loaded.pk, name="new", _state=ModelState())
    built._state.adding, built._state.db = False, "default"
    assert vars(built).keys() == vars(loaded).keys()
    assert {name: getattr(built._state, name) for name in vars(loaded._state)} == vars(loaded._state)


@pytest.mark.django_db
def test_a_column_that_is_missing_from_an_objects_dict_is_read_again():
    """flows/records/rows.py, flows/records/tracking.py"""
    stage = Stage.objects.create(name="old")
    Stage.objects.update(name="new")
    del vars(stage)["name"]
    assert stage.name == "new"


@pytest.mark.parametrize("duplicate", [copy.copy, lambda row: pickle.loads(pickle.dumps(row))], ids=["copy", "pickle"])
def test_model_state_keeps_our_attributes_and_a_copy_gets_its_own(duplicate):
    """flows/records/tracking.py"""
    stage = Stage()
    vars(stage._state)["ours"] = 1
    other = duplicate(stage)
    vars(stage._state)["ours"] = 2
    assert vars(other._state)["ours"] == 1


def test_replacing_fields_cache_forgets_the_related_objects(invoice):
    """flows/records/tracking.py"""
    shared = invoice.customer
    invoice._state.fields_cache = {}
    assert invoice.customer == shared
    assert invoice.customer is not shared


def test_field_file_committed_is_false_for_an_upload_that_is_not_stored():
    """flows/records/values.py"""
    assert Document(file="stored.txt").file._committed is True
    assert Document(file=ContentFile(b"", "new.txt")).file._committed is False


def test_queryset_db_attribute_is_set_only_by_using():
    """flows/db/primary.py"""
    assert QuerySet(Stage)._db is None
    assert QuerySet(Stage).using("other").filter(name="")._db == "other"


def test_a_queryset_reads_from_the_database_that_its_db_property_names():
    """flows/db/primary.py"""

    class Elsewhere(QuerySet):
        db = "elsewhere"

    with pytest.raises(Exception, match="'elsewhere' doesn't exist"):
        list(Elsewhere(Stage).filter(name=""))


def test_query_is_sliced():
    """flows/operations/base.py"""
    assert (Stage.objects.all().query.is_sliced, Stage.objects.all()[:1].query.is_sliced) == (False, True)


def test_query_deferred_loading_begins_with_the_fields_of_only_or_defer():
    """flows/operations/records.py"""
    assert not Stage.objects.all().query.deferred_loading[0]
    assert Stage.objects.only("name").query.deferred_loading[0]
    assert Stage.objects.defer("name").query.deferred_loading[0]


@pytest.mark.django_db
def test_the_in_lookup_takes_a_querysets_query_as_a_subquery():
    """flows/admin/record_flows.py"""
    wanted, _other = Stage.objects.create(), Stage.objects.create()
    Customer.objects.create(name=str(wanted.pk))
    keys = Customer.objects.values("name")
    assert list(Stage.objects.filter(In(Cast("pk", TextField()), keys.query))) == [wanted]


@pytest.mark.django_db
def test_complex_filter_takes_either_form_of_limit_choices_to():
    """flows/records/entries.py"""
    wanted, _other = Stage.objects.create(name="wanted"), Stage.objects.create()
    for limit in ({"name": "wanted"}, models.Q(name="wanted"), lambda: {"name": "wanted"}):
        field = models.ForeignKey(Stage, models.CASCADE, limit_choices_to=limit)
        assert list(Stage.objects.complex_filter(field.get_limit_choices_to())) == [wanted]


def test_every_expression_has_resolve_expression():
    """flows/records/values.py, flows/registry.py, flows/engine/attempts/step.py"""
    default = models.IntegerField(db_default=1).get_default()
    assert all(hasattr(value, "resolve_expression") for value in (F("a"), F("a") + 1, Value(1), default))


def test_flatchoices_lists_the_choices_without_their_groups():
    """flows/language/values.py, flows/api/forms.py, flows/checks/registrations.py"""
    assert models.CharField(choices={"Group": {"a": "A"}, "b": "B"}).flatchoices == [("a", "A"), ("b", "B")]
    assert models.CharField().flatchoices == []


def test_choices_type_is_the_class_of_every_choices_enum():
    """flows/language/values.py"""
    assert type(Invoice.Status) is type(models.IntegerChoices) is ChoicesType


def test_empty_strings_allowed_is_true_for_text_fields_only():
    """flows/records/entries.py"""
    fields = (models.CharField, models.TextField, models.IntegerField, models.DateField, models.JSONField)
    assert [field.empty_strings_allowed for field in fields] == [True, True, False, False, False]


def test_field_has_default_and_has_db_default():
    """flows/operations/written_fields.py"""
    fields = [models.IntegerField(), models.IntegerField(default=0), models.IntegerField(db_default=0)]
    assert [(f.has_default(), f.has_db_default()) for f in fields] == [(False, False), (True, False), (False, True)]


def test_field_generated_marks_a_generated_field():
    """flows/records/"""
    assert [field.name for field in Document._meta.concrete_fields if field.generated] == ["gross"]


def test_foreign_key_target_field_is_the_column_that_it_points_at():
    """flows/records/rows.py, flows/records/entries.py"""
    assert Invoice._meta.get_field("customer").target_field is Customer._meta.pk


def test_meta_concrete_fields_has_inherited_columns_and_no_reverse_relations():
    """Most packages."""
    assert [field.attname for field in Stage._meta.concrete_fields] == ["id", "name"]
    assert set(Invoice._meta.concrete_fields) < set(CreditNote._meta.concrete_fields)


def test_meta_concrete_model_is_a_proxys_table():
    """flows/registry.py"""
    assert (InvoiceProxy._meta.concrete_model, CreditNote._meta.concrete_model) == (Invoice, CreditNote)


def test_meta_parents_and_get_parent_list_name_the_inherited_tables():
    """flows/registry.py"""
    assert list(CreditNote._meta.parents) == list(CreditNote._meta.get_parent_list()) == [Invoice]
    assert not Stage._meta.parents


def test_meta_auto_field_is_set_only_for_a_serial_key():
    """flows/operations/records.py, flows/admin/starting.py"""
    assert [bool(model._meta.auto_field) for model in (Stage, Tenant, Account)] == [True, False, False]


def test_meta_is_composite_pk():
    """flows/registry.py"""
    assert Stage._meta.is_composite_pk is False


def test_meta_total_unique_constraints_lists_those_without_a_condition():
    """flows/language/header.py"""
    assert [each.fields for each in Started._meta.total_unique_constraints] == [
        ("record_key", "record_model", "process")
    ]


def test_apps_all_models_is_by_app_label_and_lower_case_name():
    """flows/db/primary.py"""
    assert apps.all_models["flows"]["token"] is Token


def test_signal_receivers_is_empty_until_one_connects():
    """flows/engine/pending.py"""
    signal = Signal()
    assert not signal.receivers
    signal.connect(lambda **kwargs: None, weak=False)
    assert signal.receivers
