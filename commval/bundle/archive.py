"""A bundle as one zip archive: a manifest, and a JSON member for each group."""

import io
import json
import os
import secrets
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TypeVar
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile

from pydantic import BaseModel, ValidationError

from commval import __version__, limits
from commval.bundle.model import FORMAT_VERSION, Bundle, BundledGroup, Manifest
from commval.errors import InputError
from commval.loading.documents import read_bytes
from commval.units import format_size
from commval.words import clipped

MANIFEST = "commval-bundle.json"

_ModelT = TypeVar("_ModelT", bound=BaseModel)
_DIRECTORY_ENTRY = b"PK\1\2"
_LIMIT = f"the limit of {format_size(limits.BUNDLE_BYTES)}B"
# What zipfile raises depends on which byte is wrong.
_DAMAGE = (BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, OverflowError)


def _member(number: int) -> str:
    return f"groups/{number}.json"


def check_writable(path: Path) -> None:
    """Raises InputError now for a path that `write_bundle` would refuse after a long run."""
    with _beside(path):
        pass


def write_bundle(bundle: Bundle, path: Path) -> None:
    """Writes the whole file, or raises InputError and leaves the path as it was."""
    members: dict[str, BaseModel] = {MANIFEST: bundle.manifest()}
    members |= {_member(number): group for number, group in enumerate(bundle.groups, 1)}
    with _beside(path) as file:
        with ZipFile(file, "w", ZIP_DEFLATED) as archive:
            room = limits.BUNDLE_BYTES
            for name, model in members.items():
                content = model.model_dump_json(exclude_none=True).encode()
                if (room := room - len(content)) < 0:
                    raise InputError(f"{path}: it would be over {_LIMIT}; bundle fewer groups")
                archive.writestr(name, content)
        file.flush()
        os.fsync(file.fileno())
        Path(file.name).replace(os.path.realpath(path))


@contextmanager
def _beside(path: Path) -> Iterator[BinaryIO]:
    """A temporary file in the folder of `path`."""
    if str(path) == "-":
        raise InputError("a bundle goes to a file, as the report goes to standard output")
    temporary = Path(os.path.realpath(path)).parent / f".commval-{secrets.token_hex(8)}"
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"{path}: cannot be written: it is not a regular file")
        # As after `commval run --bundle spec.yaml`.
        if path.exists() and path.stat().st_size and not _is_bundle(path):
            raise InputError(f"{path}: exists and is no bundle, so it is not overwritten")
        with temporary.open("xb") as file:
            try:
                yield file
            finally:
                temporary.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}") from None


def _is_bundle(path: Path) -> bool:
    try:
        with ZipFile(path) as archive:
            return MANIFEST in archive.namelist()
    except _DAMAGE:
        return False


def read_bundle(path: Path) -> Bundle:
    """Reads it in memory. Raises InputError unless all of it is whole and known."""
    data = read_bytes(path, limits.BUNDLE_BYTES)
    try:
        # zipfile loads the whole directory before it can be asked for its length.
        if data.count(_DIRECTORY_ENTRY) > limits.BUNDLE_MEMBERS:
            raise InputError(f"the archive is over the limit of {limits.BUNDLE_MEMBERS:,} members")
        with ZipFile(io.BytesIO(data)) as archive:
            return _read(archive)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except _DAMAGE as error:
        cause = clipped(str(error) or type(error).__name__, 200)
        raise InputError(f"{path}: the archive is damaged or cut off ({cause})") from None


def _read(archive: ZipFile) -> Bundle:
    # One that was unpacked and packed again is in a folder.
    found = [name for name in archive.namelist() if name.rpartition("/")[2] == MANIFEST]
    if len(found) != 1:
        raise InputError(
            f"the archive is not a bundle, which holds one {MANIFEST}; "
            "unpack it, and analyze the files in it"
        )
    if sum(info.file_size for info in archive.infolist()) > limits.BUNDLE_BYTES:
        raise InputError(f"unpacked, the archive is over {_LIMIT}")
    folder, text = found[0].removesuffix(MANIFEST), _content(archive, found[0])
    writer = _writer_of(text)
    manifest = _parse(Manifest, MANIFEST, text, writer)
    names = (folder + _member(number + 1) for number in range(manifest.groups))
    groups = [_parse(BundledGroup, name, _content(archive, name), writer) for name in names]
    return Bundle(manifest.report, groups, manifest.peers, manifest.other_groups)


def _content(archive: ZipFile, name: str) -> bytes:
    try:
        info = archive.getinfo(name)
    except KeyError:
        raise InputError(f"the bundle is damaged: it lacks {name}") from None
    # Only with these, and only if it is given a size, does zipfile bound what it unpacks.
    if info.compress_type not in (ZIP_STORED, ZIP_DEFLATED) or info.flag_bits & 1:
        raise InputError(f"{name} is encrypted, or is not compressed with deflate")
    with archive.open(info) as member:
        return member.read(info.file_size + 1)


def _writer_of(manifest: bytes) -> str:
    """The release that wrote it, if this one reads its format."""
    match json.loads(manifest):
        case {"formatVersion": int(version), "commvalVersion": str(writer)}:
            if version != FORMAT_VERSION:
                raise InputError(
                    f"commval {clipped(writer, 40)} wrote it in format {version}, and this one "
                    f"reads format {FORMAT_VERSION}; upgrade commval"
                )
            return clipped(writer, 40)
    raise InputError(f"the bundle is damaged: {MANIFEST} does not give its versions")


def _parse(model: type[_ModelT], name: str, text: bytes, writer: str) -> _ModelT:
    """An unknown field is refused, since it may be the fact that failed the group."""
    try:
        return model.model_validate_json(text)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        where = ".".join(map(str, first["loc"]))
        problem = clipped(": ".join(filter(None, [name, where, first["msg"]])), 300)
    if writer == __version__:
        raise InputError(f"the bundle is damaged: {problem}")
    raise InputError(f"commval {writer} wrote what this one cannot read ({problem}); upgrade it")
