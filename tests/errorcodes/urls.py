"""A site's own views, which fail in whatever way a test asks."""

from django.urls import include, path
from drf_spectacular.utils import extend_schema
from rest_framework import serializers, viewsets
from rest_framework.authentication import BasicAuthentication
from rest_framework.response import Response
from rest_framework.views import APIView

from errorcodes.rest import CodedErrorsMixin, exception_handler
from tests.shop.models import LedgerEntry


class Plain(APIView):
    authentication_classes = [BasicAuthentication]
    work = None

    @extend_schema(request=dict, responses=dict)
    def post(self, request):
        LedgerEntry.objects.create()
        type(self).work(request)
        return Response({})


class Mixed(CodedErrorsMixin, Plain):
    pass


class Entries(viewsets.ViewSet):
    def create(self, request):
        LedgerEntry.objects.create(customer_id=987654)
        return Response({})


class Line(serializers.Serializer):
    amount = serializers.IntegerField()


class Basket(serializers.Serializer):
    name = serializers.CharField()
    lines = Line(many=True)


def site_handler(exc, context):
    response = exception_handler(exc, context)
    response["X-Seen"] = f"{context['view'].action} {context['request'].method}"
    return response


urlpatterns = [
    path("codes/", include("errorcodes.urls")),
    path("plain/", Plain.as_view()),
    path("mixed/", Mixed.as_view()),
    path("entries/", Entries.as_view({"post": "create"})),
]
