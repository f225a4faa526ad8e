"""The environment that a worker saves for its ranks, because sshd gives a session none of it."""

import json
import os
import secrets
import tempfile
from pathlib import Path
from typing import NamedTuple

PATH_VARIABLE = "COMMVAL_WORKER_ENV"


class SavedEnvironment(NamedTuple):
    instance: str
    """New each time the worker starts, so that a replaced worker shows."""
    variables: dict[str, str]


def _path() -> Path:
    default = Path(tempfile.gettempdir(), f"commval-worker-{os.getuid()}.json")
    return Path(os.environ.get(PATH_VARIABLE, default))


def save_environment() -> Path:
    """Readable by this user alone: the variables may hold secrets."""
    path = _path()
    with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as file:
        json.dump(SavedEnvironment(secrets.token_hex(8), dict(os.environ)), file)
    os.replace(file.name, path)
    return path


def load_environment() -> SavedEnvironment | None:
    try:
        with _path().open() as file:
            if os.fstat(file.fileno()).st_uid != os.getuid():
                return None
            return SavedEnvironment(*json.load(file))
    except FileNotFoundError:
        return None
