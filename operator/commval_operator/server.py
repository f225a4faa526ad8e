"""The operator's two ports: metrics, and the kubelet's probes."""

import socket
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from prometheus_client import CollectorRegistry, ProcessCollector, start_http_server

from commval_operator.controller import Controller
from commval_operator.metrics import OperatorCollector


def serve_metrics(controller: Controller, address: str, port: int) -> None:
    registry = CollectorRegistry()
    registry.register(OperatorCollector(controller))
    ProcessCollector(registry=registry)
    start_http_server(port, address, registry)


def serve_probes(controller: Controller, address: str, port: int) -> ThreadingHTTPServer:
    checks = {"/healthz": controller.why_not_alive, "/readyz": controller.why_not_ready}

    class Probe(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            if self.path not in checks:
                self.send_error(HTTPStatus.NOT_FOUND)
                return
            trouble = checks[self.path]()
            self.send_response(HTTPStatus.SERVICE_UNAVAILABLE if trouble else HTTPStatus.OK)
            self.send_header("Content-Type", "text/plain")
            self.end_headers()
            self.wfile.write(f"{trouble or 'ok'}\n".encode())

        def log_message(self, format: str, *args: object) -> None:
            pass

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in address else socket.AF_INET

    server = Server((address, port), Probe)
    threading.Thread(target=server.serve_forever, name="probes", daemon=True).start()
    return server
