"""Logs as one JSON object a line, on stderr, so that a collector can index them by object."""

import json
import logging
from datetime import UTC, datetime

_CONTEXT = ("object", "group", "reason")


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        entry |= {key: str(value) for key in _CONTEXT if (value := getattr(record, key, None))}
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry)


def configure_logging(level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    logging.getLogger("commval_operator").setLevel(level.upper())
    # kopf warns that it may not list namespaces or catch signals, and neither is wanted.
    logging.getLogger("kopf").setLevel(logging.INFO if level == "debug" else logging.ERROR)
    logging.getLogger("urllib3").setLevel(logging.ERROR)
