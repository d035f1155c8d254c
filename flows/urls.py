"""The REST API. Mount it with `path("api/flows/", include("flows.urls"))`."""

from django.urls import URLPattern, URLResolver

app_name = "flows"
urlpatterns: list[URLPattern | URLResolver] = []
