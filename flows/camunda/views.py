"""The views for the protocol's endpoints."""

from __future__ import annotations

from typing import Any

from django.http import HttpResponse
from rest_framework.request import Request
from rest_framework.response import Response

from flows.camunda import answers, bodies
from flows.camunda.base import WorkerView
from flows.camunda.queries import Query
from flows.exceptions import InvalidInput, NotFound
from flows.operations.external import finding, locks, outcomes, starts


def _done() -> Response:
    return Response(status=204)


class FetchAndLock(WorkerView):
    def post(self, request: Request) -> Response:
        body = bodies.Fetch.read(request.data)
        topics = {topic.topic_name: topic for topic in body.topics}
        tasks = locks.fetch_and_lock(
            body.worker_id,
            {name: topic.subscription() for name, topic in topics.items()},
            most=body.max_tasks,
            wait=body.async_response_timeout / 1000,
            newest_first=bool(body.sorting) and body.sorting[0].sort_order == "desc",
            by_priority=body.use_priority,
            by=request.user,
        )
        return Response([answers.locked_task(task, topics[task.token.topic]) for task in tasks])


class Complete(WorkerView):
    def post(self, request: Request, task_id: str) -> Response:
        body = bodies.Answer.read(request.data)
        outcomes.complete(task_id, body.worker_id, body.values(), by=request.user)
        return _done()


class Failure(WorkerView):
    def post(self, request: Request, task_id: str) -> Response:
        body = bodies.Failure.read(request.data)
        outcomes.fail(
            task_id,
            body.worker_id,
            body.values(),
            message=body.error_message,
            details=body.error_details,
            retries=body.retries,
            delay=body.retry_timeout,
            by=request.user,
        )
        return _done()


class BpmnError(WorkerView):
    def post(self, request: Request, task_id: str) -> Response:
        body = bodies.BpmnError.read(request.data)
        outcomes.business_error(
            task_id, body.worker_id, body.values(), name=body.error_code, message=body.error_message, by=request.user
        )
        return _done()


class Lock(WorkerView):
    def post(self, request: Request, task_id: str) -> Response:
        body = bodies.Lock.read(request.data)
        locks.lock(task_id, body.worker_id, body.lock_duration, by=request.user)
        return _done()


class ExtendLock(WorkerView):
    def post(self, request: Request, task_id: str) -> Response:
        body = bodies.ExtendLock.read(request.data)
        locks.extend_lock(task_id, body.worker_id, body.new_duration, by=request.user)
        return _done()


class Unlock(WorkerView):
    def post(self, request: Request, task_id: str) -> Response:
        locks.unlock(task_id, by=request.user)
        return _done()


class Retries(WorkerView):
    def put(self, request: Request, task_id: str) -> Response:
        outcomes.set_retries([task_id], bodies.Retries.read(request.data).retries, by=request.user)
        return _done()


class BulkRetries(WorkerView):
    def put(self, request: Request) -> Response:
        body = bodies.BulkRetries.read(request.data)
        outcomes.set_retries(body.external_task_ids, body.retries, by=request.user)
        return _done()


class Priority(WorkerView):
    def put(self, request: Request, task_id: str) -> Response:
        raise InvalidInput("A task has the priority that its instance was started with, which cannot be changed.")


class Task(WorkerView):
    def get(self, request: Request, task_id: str) -> Response:
        return Response(answers.task(finding.get(task_id)))


class ErrorDetails(WorkerView):
    def get(self, request: Request, task_id: str) -> HttpResponse:
        details = finding.get(task_id).notes.details
        return HttpResponse(details, content_type="text/plain; charset=utf-8") if details else _done()


class Tasks(WorkerView):
    def get(self, request: Request) -> Response:
        return Response(self.answer(Query.of(request.query_params, {})))

    def post(self, request: Request) -> Response:
        return Response(self.answer(Query.of(request.query_params, request.data)))

    def answer(self, query: Query) -> Any:
        return [answers.task(task) for task in finding.find(query.filter(), **query.page())]


class Count(Tasks):
    def answer(self, query: Query) -> Any:
        return {"count": finding.count(query.filter())}


class Start(WorkerView):
    def post(self, request: Request, key: str, tenant: str | None = None) -> Response:
        if tenant is not None:
            raise InvalidInput(f"`tenant-id` is not supported: {bodies.NO_TENANTS}.")
        body = bodies.Start.read(request.data)
        instance = starts.start_by_key(key, body.values(), body.business_key or None, by=request.user)
        return Response(answers.started(instance, with_variables=body.with_variables_in_return))


class Unknown(WorkerView):
    def get(self, request: Request) -> Response:
        raise NotFound("There is no such call. Of Camunda's API, only external tasks and start by key are served.")

    post = put = delete = get
