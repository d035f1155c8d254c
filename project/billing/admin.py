from django.contrib import admin

from flows.admin import FlowAdminMixin
from project.billing.models import Customer, Invoice


@admin.register(Customer)
class CustomerAdmin(admin.ModelAdmin):
    list_display = ["name", "email", "vat_number", "credit_limit"]


@admin.register(Invoice)
class InvoiceAdmin(FlowAdminMixin, admin.ModelAdmin):
    list_display = ["__str__", "customer", "total", "status", "failure_code", "failure_message"]
    list_filter = ["status"]
    readonly_fields = ["status", "failure_code", "failure_message"]
