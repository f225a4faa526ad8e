"""Sits between pods and the API server, so that a test can watch and disturb their requests."""

import contextlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus
from urllib.parse import parse_qs, urlsplit

import urllib3

from lab.control_plane import ControlPlane
from lab.https import QuietHandler, TlsServer
from lab.processes import LOOPBACK

_REASONS = {401: "Unauthorized", 409: "Conflict", 429: "TooManyRequests", 500: "InternalError"}
_REQUEST_HEADERS = ("Accept", "Authorization", "Content-Type", "User-Agent")


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    query: str
    body: bytes

    @property
    def writes(self) -> bool:
        return self.method != "GET"

    @property
    def watches(self) -> bool:
        return parse_qs(self.query.lower()).get("watch") in (["1"], ["true"])


class ApiProxy:
    def __init__(self, plane: ControlPlane) -> None:
        self.before: list[Callable[[Request], int | None]] = []
        """Called first. One that returns an HTTP status answers in the API server's place."""
        self.after: list[Callable[[Request], object]] = []
        """Called once the API server has acted, before the client hears of it."""
        self.history: list[tuple[Request, int]] = []
        """Each request so far, with the status of its answer."""
        self.silent_watches = False
        """While true, watches stay open and their events are lost."""
        self._watches: set[urllib3.BaseHTTPResponse] = set()
        self._upstream = plane.url
        self._pool = urllib3.PoolManager(ca_certs=str(plane.certificate), maxsize=32, retries=False)
        forward = self._forward

        class Handler(QuietHandler):
            def do_GET(self) -> None:
                forward(self)

            do_POST = do_PUT = do_PATCH = do_DELETE = do_GET

        self._server = TlsServer(Handler, plane.certificate, plane.key)
        self.url = f"https://{LOOPBACK}:{self._server.server_port}"

    def reset(self) -> None:
        self.before.clear()
        self.after.clear()
        self.history.clear()
        self.silent_watches = False

    def end_watches(self) -> None:
        """Breaks the open watches, so that their clients have to ask again."""
        for response in list(self._watches):
            with contextlib.suppress(OSError, RuntimeError, ValueError):  # it has just ended
                response.shutdown()

    def close(self) -> None:
        self._server.close()

    def _forward(self, client: QuietHandler) -> None:
        url = urlsplit(client.path)
        body = client.rfile.read(int(client.headers.get("Content-Length", 0)))
        request = Request(client.command, url.path, url.query, body)
        if status := next(filter(None, (rule(request) for rule in list(self.before))), None):
            self.history.append((request, status))
            client.reply(status, _refusal(status), "application/json")
            return
        try:
            response = self._pool.request(
                request.method,
                self._upstream + client.path,
                body=body or None,
                headers={
                    key: client.headers[key] for key in _REQUEST_HEADERS if key in client.headers
                },
                preload_content=False,
            )
            self.history.append((request, response.status))
            for hook in list(self.after):
                hook(request)
            self._relay(response, client, request)
        except urllib3.exceptions.HTTPError:
            client.close_connection = True  # as the API server's own connection would

    def _relay(
        self, response: urllib3.BaseHTTPResponse, client: QuietHandler, request: Request
    ) -> None:
        content_type = response.headers.get("Content-Type", "text/plain")
        if not request.watches or response.status != HTTPStatus.OK:
            client.reply(response.status, response.data, content_type)
            return
        self._watches.add(response)
        try:
            client.start_chunks(content_type)
            for event in response:
                if not self.silent_watches:
                    client.send_chunk(event)
            client.send_chunk(b"")
        finally:
            self._watches.discard(response)
            response.close()


def _refusal(status: int) -> bytes:
    return json.dumps(
        {
            "apiVersion": "v1",
            "kind": "Status",
            "status": "Failure",
            "code": status,
            "reason": _REASONS.get(status, ""),
            "message": f"{HTTPStatus(status).phrase}, injected by the lab",
        }
    ).encode()
