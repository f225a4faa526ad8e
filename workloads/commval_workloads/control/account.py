"""Lets ssh and sshd work under any UID. Both refuse one that has no entry in /etc/passwd."""

import os
import pwd
import tempfile
from pathlib import Path

_USER = "mpiuser"


def account_variables() -> dict[str, str]:
    """What makes the programs that get them take this UID for the image's user."""
    library = next(Path("/usr/lib").glob("*/libnss_wrapper.so"), None)
    try:
        user = pwd.getpwnam(_USER)
    except KeyError:
        return {}
    if library is None or user.pw_uid == os.getuid():
        return {}
    # An entry that the runtime has added will not do: CRI-O's has no shell.
    entry = f"{_USER}:*:{os.getuid()}:{os.getgid()}::{user.pw_dir}:{user.pw_shell}\n"
    with tempfile.NamedTemporaryFile("w", prefix="commval-passwd-", delete=False) as file:
        file.write(entry + Path("/etc/passwd").read_text())
    return {
        "LD_PRELOAD": f"{library} {os.environ.get('LD_PRELOAD', '')}".strip(),
        "NSS_WRAPPER_PASSWD": file.name,
        "NSS_WRAPPER_GROUP": "/etc/group",
    }
