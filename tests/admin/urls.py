from django.contrib import admin
from django.urls import path

import flows.admin
from tests.shop.admin import InvoiceAdmin
from tests.shop.models import Invoice


class SmallInvoicesAdmin(InvoiceAdmin):
    change_form_template = "admin/change_form.html"
    flow_editable_fields = ["status"]

    def get_queryset(self, request):
        return super().get_queryset(request).filter(total__lt=1300)


operations = admin.AdminSite(name="operations")
flows.admin.register(operations)
operations.register(Invoice, SmallInvoicesAdmin)

urlpatterns = [path("admin/", admin.site.urls), path("ops/", operations.urls)]
