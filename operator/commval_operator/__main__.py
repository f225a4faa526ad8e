"""`python -m commval_operator`."""

import argparse
import ctypes
import gc
import logging
import os
import platform
import signal
import threading

from commval import __version__
from commval.errors import InputError
from commval_operator.arguments import parser, settings_from
from commval_operator.logs import configure_logging

_log = logging.getLogger("commval_operator")
_M_ARENA_MAX = -8
_OBJECTS_PER_COLLECTION = 10_000
"""More than a reply has, so that it dies unscanned. Ten times this lets 20 MB of cycles pile up."""


def _main(arguments: argparse.Namespace) -> int:
    from commval_operator.client import Client
    from commval_operator.controller import Controller
    from commval_operator.server import serve_metrics, serve_probes
    from commval_operator.uninstall import uninstall
    from commval_operator.watch import start_watching

    client = Client.in_cluster()
    settings = settings_from(arguments, os.environ.get("POD_NAMESPACE") or client.default_namespace)
    if arguments.command == "uninstall":
        return 0 if uninstall(client, settings, *arguments.deployment) else 1
    controller = Controller(client, settings)
    try:
        serve_metrics(controller, arguments.bind_address, arguments.metrics_port)
        serve_probes(controller, arguments.bind_address, arguments.health_port)
    except OSError as error:
        raise InputError(f"cannot listen on {arguments.bind_address}: {error}") from None
    for number in (signal.SIGTERM, signal.SIGINT):
        # On a thread, as the handler may interrupt the loop while it holds the event's lock.
        signal.signal(number, lambda *_: threading.Thread(target=controller.stop).start())
    _log.info("commval %s serves %s", __version__, ", ".join(settings.namespaces))
    gc.freeze()
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    start_watching(controller)
    controller.run()
    _log.info("stopped")
    return 0


def _share_heaps() -> None:
    """glibc gives each thread a heap of its own, and each keeps what its largest reply took."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def main() -> None:
    _share_heaps()
    arguments = parser().parse_args()
    configure_logging(arguments.log_level)
    try:
        code = _main(arguments)
    except ModuleNotFoundError as error:
        _log.error(
            "the operator needs %s: from the checkout, pip install '.[operator]'", error.name
        )
        code = 2
    except InputError as error:
        _log.error("%s", error)
        code = 2
    logging.shutdown()
    # A thread that still waits for a reply would keep the interpreter from ending.
    os._exit(code)


if __name__ == "__main__":
    main()
