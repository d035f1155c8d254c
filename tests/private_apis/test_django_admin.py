"""What we rely on in Django's admin and utilities that it does not document."""

from datetime import timedelta

import pytest
from django import forms
from django.contrib import admin
from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME
from django.contrib.admin.sites import all_sites
from django.contrib.admin.utils import display_for_field, quote, unquote
from django.contrib.auth.models import Group
from django.http import HttpResponse
from django.template import engines
from django.utils.crypto import salted_hmac
from django.utils.duration import duration_iso_string
from django.utils.log import log_response
from django.utils.text import Truncator, camel_case_to_spaces, capfirst, normalize_newlines

from tests.shop.models import Invoice, Stage


@pytest.fixture
def stages():
    return admin.ModelAdmin(Stage, admin.site)


@pytest.fixture
def get(rf, admin_user):
    request = rf.get("/")
    request.user = admin_user
    return request


def test_site_registry_maps_each_model_to_its_admin():
    """flows/admin/records.py"""
    site = admin.AdminSite(name="other")
    site.register(Stage)
    assert site._registry == {Stage: site.get_model_admin(Stage)}


def test_all_sites_holds_every_admin_site():
    """flows/templatetags/flows_admin.py"""
    site = admin.AdminSite(name="other")
    assert {site, admin.site} <= set(all_sites)


def test_get_changelist_instance_has_the_pages_rows_in_result_list(stages, get):
    """flows/admin/mixin.py sets attributes on these objects, so the page must show the same ones."""
    stage = Stage.objects.create()
    changelist = stages.get_changelist_instance(get)
    assert list(changelist.result_list) == [stage]
    assert next(iter(changelist.result_list)) is next(iter(changelist.result_list))


def test_changeform_view_gives_render_change_form_the_record_as_original(stages, get, monkeypatch):
    """flows/admin/mixin.py"""
    stage = Stage.objects.create()
    monkeypatch.setattr(stages, "render_change_form", lambda request, context, *args, **kwargs: context)
    context = stages.changeform_view(get, str(stage.pk))
    assert (context["original"], context["is_popup"]) == (stage, False)


def test_the_add_and_change_views_go_through_changeform_view(stages, get, monkeypatch):
    """flows/admin/mixin.py"""
    monkeypatch.setattr(stages, "changeform_view", lambda request, object_id, *args: object_id or "new")
    assert (stages.add_view(get), stages.change_view(get, "7")) == ("new", "7")


def test_the_change_form_has_a_form_top_block(get):
    """flows/templates/admin/flows/record_form.html"""
    response = admin.site.get_model_admin(Group).changeform_view(get)
    page = engines["django"].from_string("{% extends parent %}{% block form_top %}Our panel{% endblock %}")
    parent = response.resolve_template(response.template_name)
    assert "Our panel" in page.render(response.context_data | {"parent": parent}, get)


def test_formfield_for_dbfield_takes_a_column_and_a_request(stages, get):
    """flows/admin/mixin.py"""
    assert isinstance(stages.formfield_for_dbfield(Stage._meta.get_field("name"), get), forms.CharField)


def test_an_action_is_posted_with_these_field_names(stages):
    """flows/admin/starting.py"""
    assert {"action", "select_across"} <= stages.action_form.base_fields.keys()
    assert f'name="{ACTION_CHECKBOX_NAME}"' in stages.action_checkbox(Stage(pk=1))


def test_an_edited_list_is_posted_with_a_save_button(get):
    """flows/admin/mixin.py"""
    groups = admin.ModelAdmin(Group, admin.site)
    groups.list_display, groups.list_editable = ["id", "name"], ["name"]
    Group.objects.create()
    assert 'name="_save"' in groups.changelist_view(get).rendered_content


def test_display_for_field_shows_a_choices_label_or_the_empty_value():
    """flows/admin/tasks.py"""
    assert display_for_field("sent", Invoice._meta.get_field("status"), "-") == "Sent to customer"
    assert display_for_field(None, Invoice._meta.get_field("due_date"), "-") == "-"


def test_quote_makes_a_key_fit_for_an_admin_url():
    """flows/admin/records.py"""
    assert "/" not in quote("a/b_c")
    assert unquote(quote("a/b_c")) == "a/b_c"


def test_camel_case_to_spaces_and_capfirst():
    """flows/admin/wording.py"""
    assert capfirst(camel_case_to_spaces("financeReview")) == "Finance review"


def test_truncator_and_normalize_newlines():
    """flows/forms/"""
    assert (Truncator("abcdef").chars(4), normalize_newlines("a\r\nb\r")) == ("abc…", "a\nb\n")


def test_salted_hmac_depends_on_the_secret_key(settings):
    """flows/forms/fingerprints.py"""
    before = salted_hmac("salt", "value", algorithm="sha256").hexdigest()
    assert salted_hmac("salt", "value", algorithm="sha256").hexdigest() == before
    settings.SECRET_KEY = "another"
    assert salted_hmac("salt", "value", algorithm="sha256").hexdigest() != before


def test_duration_iso_string():
    """flows/api/forms.py"""
    assert duration_iso_string(timedelta(days=1, seconds=5)) == "P1DT00H00M05S"


def test_log_response_logs_a_response_only_once(rf, caplog):
    """errorcodes/rest/handler.py and flows/camunda/base.py log first, so that Django's own handler does not."""
    response, error = HttpResponse(status=500), ValueError()
    log_response("%s", "ours", response=response, request=rf.get("/"), exception=error, level="warning")
    log_response("%s", "Django's", response=response, request=rf.get("/"))
    assert [(r.levelname, r.getMessage(), r.exc_info[1]) for r in caplog.records] == [("WARNING", "ours", error)]
