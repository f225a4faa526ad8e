"""`python -m commval_operator`: wires the parts together, and runs until it is told to stop."""

import argparse
import gc
import logging
import os
import signal
import threading

from commval import __version__
from commval.errors import InputError
from commval_operator.arguments import parser, settings_from
from commval_operator.logs import configure_logging

_log = logging.getLogger("commval_operator")
_ALLOCATIONS_BETWEEN_COLLECTIONS = 20_000


def _main(arguments: argparse.Namespace) -> int:
    from commval_operator.controller.loop import Controller
    from commval_operator.handlers import start_watching
    from commval_operator.kube.client import Client
    from commval_operator.metrics.collector import serve_metrics
    from commval_operator.metrics.probes import serve_probes
    from commval_operator.uninstall import uninstall

    client = Client.in_cluster()
    settings = settings_from(arguments, os.environ.get("POD_NAMESPACE") or client.default_namespace)
    if arguments.command == "uninstall":
        return 0 if uninstall(client, settings, *arguments.deployment) else 1
    controller = Controller(client, settings)
    try:
        serve_metrics(controller, arguments.bind_address, arguments.metrics_port)
        serve_probes(controller.probes, arguments.bind_address, arguments.health_port)
    except OSError as error:
        raise InputError(f"cannot listen on {arguments.bind_address}: {error}") from None
    for number in (signal.SIGTERM, signal.SIGINT):
        # On a thread, as the handler may interrupt the loop while it holds the event's lock.
        signal.signal(number, lambda *_: threading.Thread(target=controller.stop).start())
    _log.info("commval %s serves %s", __version__, ", ".join(settings.namespaces))
    # A fleet is millions of long-lived objects, which the default would go through again and again.
    gc.freeze()
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    start_watching(controller)
    controller.run()
    _log.info("stopped")
    return 0


def main() -> None:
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
