"""Included by `flows.urls` at `engine-rest/`. Camunda's paths have no trailing slash."""

from django.urls import path, re_path

from flows.camunda import views

urlpatterns = [
    path("external-task", views.Tasks.as_view()),
    path("external-task/count", views.Count.as_view()),
    path("external-task/fetchAndLock", views.FetchAndLock.as_view()),
    path("external-task/retries", views.BulkRetries.as_view()),
    path("external-task/<str:task_id>", views.Task.as_view()),
    path("external-task/<str:task_id>/complete", views.Complete.as_view()),
    path("external-task/<str:task_id>/failure", views.Failure.as_view()),
    path("external-task/<str:task_id>/bpmnError", views.BpmnError.as_view()),
    path("external-task/<str:task_id>/lock", views.Lock.as_view()),
    path("external-task/<str:task_id>/extendLock", views.ExtendLock.as_view()),
    path("external-task/<str:task_id>/unlock", views.Unlock.as_view()),
    path("external-task/<str:task_id>/retries", views.Retries.as_view()),
    path("external-task/<str:task_id>/priority", views.Priority.as_view()),
    path("external-task/<str:task_id>/errorDetails", views.ErrorDetails.as_view()),
    path("process-definition/key/<str:key>/start", views.Start.as_view()),
    path("process-definition/key/<str:key>/tenant-id/<str:tenant>/start", views.Start.as_view()),
    re_path("", views.Unknown.as_view()),
]
