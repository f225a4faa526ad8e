"""The operator's two ports: metrics, and the kubelet's probes."""

import logging
import socket
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest

from commval_operator.controller import Controller
from commval_operator.metric_text import Compressor, ResultText
from commval_operator.metrics import OperatorCollector

_log = logging.getLogger(__name__)
_PROMETHEUS_TEXT = "text/plain; version=0.0.4; charset=utf-8"


@dataclass(frozen=True)
class _Reply:
    body: bytes
    status: HTTPStatus = HTTPStatus.OK
    content_type: str = "text/plain"
    is_gzipped: bool = False


def serve_metrics(controller: Controller, address: str, port: int) -> ThreadingHTTPServer:
    registry, results, compressor = CollectorRegistry(), ResultText(), Compressor()
    registry.register(OperatorCollector(controller))
    ProcessCollector(registry=registry)

    def answer(path: str, takes_gzip: bool) -> _Reply:
        start, end = results.of(controller.world), generate_latest(registry)
        body = compressor.gzip(start, end) if takes_gzip else start + end
        return _Reply(body, content_type=_PROMETHEUS_TEXT, is_gzipped=takes_gzip)

    return _serve("metrics", address, port, answer)


def serve_probes(controller: Controller, address: str, port: int) -> ThreadingHTTPServer:
    checks = {"/healthz": controller.why_not_alive, "/readyz": controller.why_not_ready}

    def answer(path: str, takes_gzip: bool) -> _Reply:
        if path not in checks:
            return _Reply(b"not found\n", HTTPStatus.NOT_FOUND)
        trouble = checks[path]()
        status = HTTPStatus.SERVICE_UNAVAILABLE if trouble else HTTPStatus.OK
        return _Reply(f"{trouble or 'ok'}\n".encode(), status)

    return _serve("probes", address, port, answer)


def _serve(
    name: str, address: str, port: int, answer: Callable[[str, bool], _Reply]
) -> ThreadingHTTPServer:
    class Handler(BaseHTTPRequestHandler):
        timeout = 30

        def do_GET(self) -> None:
            try:
                reply = answer(self.path, "gzip" in self.headers.get("Accept-Encoding", ""))
            except Exception:
                _log.exception("Cannot serve the %s", name)
                reply = _Reply(b"see the operator's log\n", HTTPStatus.INTERNAL_SERVER_ERROR)
            self.send_response(reply.status)
            self.send_header("Content-Type", reply.content_type)
            if reply.is_gzipped:
                self.send_header("Content-Encoding", "gzip")
            self.send_header("Content-Length", str(len(reply.body)))
            self.end_headers()
            self.wfile.write(reply.body)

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
