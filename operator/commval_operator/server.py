"""The operator's two ports: metrics, and the kubelet's probes."""

import gzip
import logging
import socket
import sys
import threading
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest

from commval_operator.controller import Controller
from commval_operator.metrics import OperatorCollector, ResultText

_log = logging.getLogger(__name__)
_PROMETHEUS_TEXT = "text/plain; version=0.0.4; charset=utf-8"


def serve_metrics(controller: Controller, address: str, port: int) -> ThreadingHTTPServer:
    registry, results = CollectorRegistry(), ResultText()
    registry.register(OperatorCollector(controller))
    ProcessCollector(registry=registry)

    def answer(path: str) -> tuple[HTTPStatus, bytes]:
        return HTTPStatus.OK, results.of(controller.world) + generate_latest(registry)

    return _serve("metrics", address, port, _PROMETHEUS_TEXT, answer)


def serve_probes(controller: Controller, address: str, port: int) -> ThreadingHTTPServer:
    checks = {"/healthz": controller.why_not_alive, "/readyz": controller.why_not_ready}

    def answer(path: str) -> tuple[HTTPStatus, bytes]:
        if path not in checks:
            return HTTPStatus.NOT_FOUND, b"not found\n"
        trouble = checks[path]()
        status = HTTPStatus.SERVICE_UNAVAILABLE if trouble else HTTPStatus.OK
        return status, f"{trouble or 'ok'}\n".encode()

    return _serve("probes", address, port, "text/plain", answer)


def _serve(
    name: str,
    address: str,
    port: int,
    content_type: str,
    answer: Callable[[str], tuple[HTTPStatus, bytes]],
) -> ThreadingHTTPServer:
    class Handler(BaseHTTPRequestHandler):
        timeout = 30

        def do_GET(self) -> None:
            status, body = answer(self.path)
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            if "gzip" in self.headers.get("Accept-Encoding", ""):
                body = gzip.compress(body, 1)
                self.send_header("Content-Encoding", "gzip")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: object) -> None:
            pass

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in address else socket.AF_INET

        def handle_error(self, request: object, client_address: object) -> None:
            # A client that gives up, as Prometheus does at its timeout, is no fault of ours.
            if not isinstance(sys.exception(), ConnectionError):
                _log.exception("Cannot serve the %s", name)

    server = Server((address, port), Handler)
    threading.Thread(target=server.serve_forever, name=name, daemon=True).start()
    return server
