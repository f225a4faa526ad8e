"""The kubelet's probes, on a port of their own so that a slow scrape never fails one."""

import socket
import threading
from collections.abc import Callable, Mapping
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def serve_probes(
    checks: Mapping[str, Callable[[], str | None]], address: str, port: int
) -> ThreadingHTTPServer:
    """`checks` are by path. Each says what is wrong, if anything is."""

    class Probe(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            if self.path not in checks:
                self.send_error(HTTPStatus.NOT_FOUND)
                return
            trouble = checks[self.path]()
            self.send_response(HTTPStatus.SERVICE_UNAVAILABLE if trouble else HTTPStatus.OK)
            self.end_headers()
            self.wfile.write(f"{trouble or 'ok'}\n".encode())

        def log_message(self, format: str, *args: object) -> None:
            pass

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in address else socket.AF_INET

    server = Server((address, port), Probe)
    threading.Thread(target=server.serve_forever, name="probes", daemon=True).start()
    return server
