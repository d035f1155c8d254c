"""What we rely on in Django's forms that it does not document."""

from django import forms
from django.forms.models import InlineForeignKeyField

from tests.shop.models import Invoice, Payment, Stage

StageForm = forms.modelform_factory(Stage, fields=["name"])


def test_a_model_forms_meta_has_fields_and_exclude():
    """flows/admin/mixin.py, flows/forms/merging.py"""
    excluding = forms.modelform_factory(Stage, exclude=["name"])
    assert (StageForm._meta.fields, StageForm._meta.exclude) == (["name"], None)
    assert (excluding._meta.fields, excluding._meta.exclude) == (None, ["name"])


def test_declared_fields_leaves_out_the_models_own():
    """flows/admin/mixin.py"""
    assert list(type("Form", (StageForm,), {"extra": forms.CharField()}).declared_fields) == ["extra"]


def test_base_fields_can_be_replaced_after_the_class_is_made():
    """flows/forms/locking.py, flows/forms/merging.py"""
    form = type("Form", (StageForm,), {})
    form.base_fields = {"added": forms.CharField()}
    assert list(form().fields) == ["added"]


def test_a_form_cleans_a_field_through_its_clean_attribute():
    """flows/forms/locking.py"""
    form = StageForm({"name": "posted"})
    form.fields["name"].clean = lambda *given: "ours"
    assert form.is_valid()
    assert form.cleaned_data == {"name": "ours"}


def test_a_form_keeps_its_bound_fields_and_renders_them_through_as_widget():
    """flows/forms/merging.py"""
    form = StageForm()
    form["name"].as_widget = lambda *args, **kwargs: "our widget"
    assert "our widget" in str(form)


def test_a_bound_field_is_rendered_with_its_value_method():
    """flows/forms/merging.py"""
    bound = StageForm({"name": "posted"})["name"]
    bound.value = lambda: bound.field.prepare_value("ours")
    assert 'value="ours"' in str(bound)


def test_show_hidden_initial_adds_a_hidden_copy_of_the_first_value():
    """flows/forms/merging.py"""
    bound = StageForm()["name"]
    assert "initial-name" not in str(bound)
    bound.field.show_hidden_initial = True
    assert "initial-name" in str(bound)


def test_supports_microseconds_is_false_for_the_widgets_that_drop_them():
    """flows/forms/fingerprints.py"""
    widgets = (forms.TextInput, forms.DateTimeInput, forms.TimeInput, forms.SplitDateTimeWidget)
    assert [widget.supports_microseconds for widget in widgets] == [True, False, False, False]


def test_an_inline_holds_its_parent_in_an_inline_foreign_key_field():
    """flows/forms/merging.py"""
    formset = forms.inlineformset_factory(Invoice, Payment, fields=["name"])(instance=Invoice())
    assert isinstance(formset.empty_form.fields["invoice"], InlineForeignKeyField)
