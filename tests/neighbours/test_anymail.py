"""django-anymail's backends, against a stand-in for the mail service on loopback."""

import json
import threading
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from flows.models import Incident
from flows.testing import advance
from tests.engine.test_mail import run
from tests.support import fresh

pytestmark = pytest.mark.django_db

TELL = 'tell: notify: {to: "a@x.example, Bea <B@x.example>", subject: s, body: b}, retry: {count: 2, every: PT1M}'


@pytest.fixture
def service(settings, monkeypatch):
    """Serves an API with a function from a request's JSON to the reply's, and returns the list of the requests."""
    requests, answers = [], []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            requests.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(answers[0](requests[-1])).encode())

    def serve(name, answer):
        answers.append(answer)
        settings.EMAIL_BACKEND = f"anymail.backends.{name}.EmailBackend"
        options = {"API_URL": f"http://127.0.0.1:{server.server_port}/", "API_KEY": "key", "SECRET_KEY": "secret"}
        settings.ANYMAIL = {f"{name.upper()}_{key}": value for key, value in options.items()}
        return requests

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield serve
        server.shutdown()


def test_mailjet_is_given_no_header_and_a_retry_only_for_whom_it_failed(invoice, service):
    def take_the_first(request):
        return {"Messages": [{"Status": "success", "To": [request["Messages"][0]["To"][0] | {"MessageID": 1}]}]}

    requests = service("mailjet", take_the_first)
    instance = run(invoice, TELL)
    advance(timedelta(hours=1))
    recipients = [[each["Email"] for each in request["Messages"][0]["To"]] for request in requests]
    assert (recipients, fresh(instance).state) == ([["a@x.example", "B@x.example"], ["B@x.example"]], "completed")
    assert not any(request["Globals"].get("Headers") for request in requests)


@pytest.mark.parametrize("first", ["sent", "invalid"])
def test_a_recipient_whom_mandrill_rejects_fails_the_step_for_good(invoice, service, first):
    statuses = [{"email": "a@x.example", "status": first}, {"email": "B@x.example", "status": "rejected"}]
    requests = service("mandrill", lambda request: statuses)
    run(invoice, TELL)
    advance(timedelta(hours=1))
    message = Incident.objects.open().get().message
    assert "rejected (B@x.example)" in message and ("a@x" in message) == (first == "invalid") and len(requests) == 1
