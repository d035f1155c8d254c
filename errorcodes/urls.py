from django.urls import path

from errorcodes.views import CodeDetail, CodeList

app_name = "errorcodes"
urlpatterns = [
    path("", CodeList.as_view(), name="list"),
    # Any text matches, so that what is not a number gets the error body too.
    path("<path:code>/", CodeDetail.as_view(), name="detail"),
]
