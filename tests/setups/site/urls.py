from django.contrib.auth.models import User
from django.http import HttpResponse
from django.urls import path
from django.views.decorators.csrf import csrf_exempt

import flows
from errorcodes import EngineError
from flows.models import UserTask
from tests.shop.models import Customer, Invoice
from tests.urls import urlpatterns as shop_patterns


@csrf_exempt
def invoices(request):
    if request.method == "POST":
        invoice = Invoice.objects.create(number=request.POST["number"], urgent="urgent" in request.POST)
        if "crash" in request.POST:
            raise RuntimeError("The view failed after its save.")
        return HttpResponse(str(invoice.pk))
    return HttpResponse(str(Invoice.objects.count()))


@csrf_exempt
def again(request):
    return HttpResponse(str(flows.start_many("Flow", Invoice.objects.all())))


@csrf_exempt
def edit(request, pk):
    invoice = Invoice.objects.get(pk=pk)
    invoice.note = request.POST["note"]
    invoice.save()
    return HttpResponse()


@csrf_exempt
def complete(request, pk):
    """Goes on writing after a refusal, which a broken transaction would not allow."""
    try:
        flows.complete_task(UserTask.objects.get(pk=pk), User.objects.get())
    except EngineError as refusal:
        Customer.objects.create(name="refused")
        return HttpResponse(str(refusal), status=409)
    return HttpResponse()


urlpatterns = [
    path("invoices/", invoices),
    path("invoices/again/", again),
    path("invoices/<int:pk>/", edit),
    path("tasks/<int:pk>/", complete),
    *shop_patterns,
]
