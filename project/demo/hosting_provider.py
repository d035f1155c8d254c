"""The hosting provider's API. It is down when the demo starts."""

import json
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, HTTPServer

# Enough to open the breaker, and to fail a few probes. A count, so that a slow machine tells the same story.
CALLS_WHILE_DOWN = 7
REFUSED_DOMAIN = "locked.example"
REFUSAL = f"The CAA record of {REFUSED_DOMAIN} forbids a certificate."


class HostingProvider(HTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.outage_left = CALLS_WHILE_DOWN
        self._served: list[tuple[str, str]] = []

    def calls_for(self, tenant_id: object) -> list[str]:
        """What was done for a tenant, in order: "PUT database", "DELETE database"."""
        prefix = f"/tenants/{tenant_id}/"
        return [f"{method} {path.removeprefix(prefix)}" for method, path in self._served if path.startswith(prefix)]

    def answer(self, method: str, path: str, domain: str) -> tuple[HTTPStatus, str]:
        if self.outage_left:
            self.outage_left -= 1
            return HTTPStatus.SERVICE_UNAVAILABLE, "Down for maintenance."
        if path.endswith("/certificate") and domain == REFUSED_DOMAIN:
            return HTTPStatus.UNPROCESSABLE_ENTITY, REFUSAL
        self._served.append((method, path))
        return HTTPStatus.OK, "Done."


class Handler(BaseHTTPRequestHandler):
    server: HostingProvider
    timeout = 5

    def do_PUT(self) -> None:
        order = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status, detail = self.server.answer(self.command, self.path, order["domain"])
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"detail": detail}).encode())

    do_DELETE = do_PUT

    def log_message(self, format: str, *args: object) -> None:
        """The terminal belongs to the live table."""
