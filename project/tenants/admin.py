from django.contrib import admin

from flows.admin import FlowAdminMixin
from project.tenants.models import Tenant


@admin.register(Tenant)
class TenantAdmin(FlowAdminMixin, admin.ModelAdmin):
    list_display = ["domain", "status", "failure_message"]
    list_filter = ["status"]
    readonly_fields = ["status", "failure_message"]
