"""The kubelet endpoint from which the API server fetches pod logs."""

import time
from collections.abc import Callable
from http import HTTPStatus
from pathlib import Path
from typing import Protocol
from urllib.parse import parse_qsl, urlsplit

from lab.https import QuietHandler, TlsServer


class LogSource(Protocol):
    @property
    def running(self) -> bool: ...

    def log_file(self, previous: bool = False) -> Path: ...


def serve_logs(
    find: Callable[[str, str], LogSource | None], certificate: Path, key: Path
) -> TlsServer:
    """Serves the log of the pod that `find(namespace, name)` returns."""

    class Handler(QuietHandler):
        def do_GET(self) -> None:
            url = urlsplit(self.path)
            _, _, namespace, name, container = url.path.split("/")
            options = dict(parse_qsl(url.query))
            pod = find(namespace, name)
            if pod is None:
                return self.reply(HTTPStatus.NOT_FOUND, f'pod "{name}" does not exist'.encode())
            file = pod.log_file(previous=options.get("previous") == "true")
            try:
                content = file.read_bytes()
            except FileNotFoundError:
                message = f'container "{container}" in pod "{name}" is not available'
                return self.reply(HTTPStatus.BAD_REQUEST, message.encode())
            if options.get("follow") == "true":
                return self._follow(pod, file, len(content), excerpt(content, options))
            return self.reply(HTTPStatus.OK, excerpt(content, options))

        def _follow(self, pod: LogSource, file: Path, offset: int, start: bytes) -> None:
            self.start_chunks()
            with file.open("rb") as log:
                log.seek(offset)
                while True:
                    running = pod.running
                    if data := start + log.read():
                        self.send_chunk(data)
                    if not running:
                        return self.send_chunk(b"")
                    start = b""
                    time.sleep(0.2)

    return TlsServer(Handler, certificate, key)


def excerpt(content: bytes, options: dict[str, str]) -> bytes:
    if "tailLines" in options:
        lines = content.splitlines(keepends=True)
        content = b"".join(lines[max(0, len(lines) - int(options["tailLines"])) :])
    return content[: int(options.get("limitBytes", len(content)))]
