from django.contrib import admin

from flows.admin import FlowAdminMixin
from tests.shop.models import Account, Invoice, Tenant


@admin.register(Invoice)
class InvoiceAdmin(FlowAdminMixin, admin.ModelAdmin):
    list_display = ["__str__", "total", "status"]
    fields = ["number", "status", "total", "reference", "failure_message"]


@admin.register(Tenant, Account)
class NamedAdmin(FlowAdminMixin, admin.ModelAdmin):
    pass
