"""What dumps and logs share in how they describe a call."""

import re
from collections.abc import Iterable

from commval.words import clipped

_ONE_SIZE = re.compile(r"all_?(?:reduce|gather)|reduce|broadcast|send|recv", re.IGNORECASE)
_TORCHS_OWN = re.compile(r"(?:^|/)torch/|\.(?:cpp|h|c|so[.\d]*)$|^(?:\?\?|)$")


def has_one_size(name: str) -> bool:
    """Whether every rank must give it the same number of elements, unlike an alltoall."""
    return _ONE_SIZE.search(name) is not None and "barrier" not in name.lower()


def call_site(frames: Iterable[tuple[str, int, str]]) -> str | None:
    """The innermost frame outside PyTorch. Each is a file, a line and a function."""
    own = (each for each in frames if not _TORCHS_OWN.search(each[0]))
    return next((clipped(f"{file}:{line} in {name}", 300) for file, line, name in own), None)
