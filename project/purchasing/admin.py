from django.contrib import admin

from flows.admin import FlowAdminMixin
from project.purchasing.models import PurchaseOrder


@admin.register(PurchaseOrder)
class PurchaseOrderAdmin(FlowAdminMixin, admin.ModelAdmin):
    list_display = ["__str__", "item", "amount", "status"]
    list_filter = ["status"]
    readonly_fields = ["status"]
