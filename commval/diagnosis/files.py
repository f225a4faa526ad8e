"""Reads one job's files and folders. A file that cannot be used is reported, and stops nothing."""

import os
import re
import sys
import zlib
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from statistics import median_low
from typing import BinaryIO

from commval import limits
from commval.errors import InputError
from commval.evidence.job import WORLD, Dump, Group, Job, Trace
from commval.hosts import short_host
from commval.importers.groups import Contents
from commval.importers.input.host_labels import Source, SourceKind, is_placeholder, source_of_file
from commval.importers.input.source import check_size, unpacked
from commval.importers.jobs.dump_files import DumpLoader, is_dump, is_named_like_a_dump, rank_of
from commval.importers.reader import Files
from commval.judge.advice.signatures import signatures
from commval.report.diagnosis import UnreadFile
from commval.words import clipped

NOTHING_KNOWN = "holds nothing that commval knows"
_HEAD_BYTES = 16384
_ARCHIVES = {0: b"PK\x03\x04", 257: b"ustar"}


class JobFiles:
    def __init__(self) -> None:
        self.unread: list[UnreadFile] = []
        self.used = 0
        self._texts = Files()
        self._dumps: dict[int, Trace | Dump] = {}
        self._names: dict[int, str] = {}
        self._groups: dict[str, Group] = {}

    def read_paths(self, paths: Iterable[Path]) -> None:
        with DumpLoader() as loader:
            for path in _files_in(paths):
                name = os.fsencode(path).decode(errors="replace")
                try:
                    self._read_path(path, name, loader)
                except (OSError, EOFError, zlib.error) as error:
                    self.skip(name, f"cannot be read: {getattr(error, 'strerror', '') or error}")
                except InputError as error:
                    self.skip(name, str(error))
                is_unread = self.unread and self.unread[-1].file == name
                # A profiler's traces are named like dumps too.
                if is_unread and self.unread[-1].reason == NOTHING_KNOWN and ".json" in path.name:
                    continue
                rank = rank_of(path) if is_unread and is_named_like_a_dump(path.name) else None
                if rank is not None and rank not in self._dumps:
                    self._dumps[rank], self._names[rank] = Dump.DAMAGED, name

    def read_log(self, name: str, stream: BinaryIO, writer: Source) -> None:
        try:
            if self._texts.read(stream, writer):
                self.used += 1
            elif writer.kind is SourceKind.FILE:
                self.skip(name, NOTHING_KNOWN)
        except InputError as error:
            self.skip(name, str(error))

    def finish(self) -> Contents:
        contents = self._texts.finish()
        job, rows = contents.job, signatures()
        for fault in contents.failures:
            # A file stands for its host only where that host is to blame.
            row = rows.get(fault.cause or "")
            if not (row and row.points_at_reporter) or row.echo:
                fault.nodes = [node for node in fault.nodes if not is_placeholder(node)]
        _name_hosts_of_files(contents)
        job.groups |= self._groups
        job.dumps = self._dumps
        job.size = max(job.size, *(max(e.members, default=-1) + 1 for e in job.groups.values()), 0)
        for rank, reason in list(_strangers(job)):
            if job.dumps.pop(rank) is not Dump.DAMAGED:
                self.skip(self._names[rank], reason)
        return contents

    def skip(self, name: str, reason: str) -> None:
        self.unread.append(UnreadFile(file=name, reason=clipped(reason, 300)))

    def _read_path(self, path: Path, name: str, loader: DumpLoader) -> None:
        if name == "-" or not path.is_file():
            # A pipe can be read only once.
            with sys.stdin.buffer if name == "-" else path.open("rb") as stream:
                self.read_log(name, stream, source_of_file(name))
            return
        with path.open("rb") as stream:
            head = unpacked(stream).read(_HEAD_BYTES)
        if any(head.startswith(magic, at) for at, magic in _ARCHIVES.items()):
            raise InputError("is an archive or a checkpoint; unpack it if it holds the job's files")
        if is_dump(head, path.name):
            self._read_dump(path, name, loader)
        elif head:
            check_size(path.stat().st_size)
            with path.open("rb") as stream:
                self.read_log(name, stream, source_of_file(name))

    def _read_dump(self, path: Path, name: str, loader: DumpLoader) -> None:
        rank, (trace, groups) = rank_of(path), loader.load(path)
        if rank is None:
            raise InputError("is a dump whose name does not end in its rank, as trace_12 does")
        world = groups.get(WORLD, Group("")).members
        if any(each.members and rank not in each.members for each in groups.values() if world):
            raise InputError(f"is not the dump of rank {rank}, by the groups that it is in")
        self.used += 1
        for key, group in groups.items():
            if key not in self._groups or not self._groups[key].members:
                self._groups[key] = group
        known = self._dumps.get(rank)
        if isinstance(known, Trace):
            # The same rank twice: its pickle and its JSON, or two attempts.
            if trace is None or trace.seconds[1] <= known.seconds[1]:
                return
            self.skip(self._names[rank], f"is an older dump of rank {rank}")
        self._dumps[rank], self._names[rank] = trace or Dump.EMPTY, name


def _name_hosts_of_files(contents: Contents) -> None:
    """A file that names no host is of the job's host in its path, as `dmesg-tray-3.txt` is."""
    hosts = {short_host(e.host): e.host for e in contents.job.places.values() if e.host}

    @cache
    def named(host: str) -> str:
        path = Path(host.removeprefix(source_of_file("").host) if is_placeholder(host) else "")
        found = [e for e in hosts if re.search(rf"(?<![^\W_]){re.escape(e)}(?![^\W_])", path.name)]
        found = found or [e for e in hosts if short_host(path.parent.name) == e]
        return hosts[found[0]] if len(found) == 1 else host

    for fault in contents.failures:
        fault.nodes = list(map(named, fault.nodes))
    for xid in contents.xids:
        xid.node = xid.node and named(xid.node)
    for machine in contents.machines:
        machine.host = named(machine.host)


def _files_in(paths: Iterable[Path]) -> list[Path]:
    files: dict[str, Path] = {}
    for path in paths:
        if str(path) != "-" and not os.path.exists(path):
            raise InputError(f"{os.fsencode(path).decode(errors='replace')}: no such file")
        for each in _walk(path) if path.is_dir() else [path]:
            files.setdefault(os.path.realpath(each), each)
            if len(files) > limits.JOB_FILES:
                raise InputError(f"there are more files than the limit of {limits.JOB_FILES:,}")
    return list(files.values())


def _walk(folder: Path) -> Iterator[Path]:
    """Without hidden files, and without pipes, such as those that ask PyTorch for a dump."""
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        paths = (Path(parent, name) for name in sorted(names) if not name.startswith("."))
        yield from filter(os.path.isfile, paths)


def _strangers(job: Job) -> Iterator[tuple[int, str]]:
    """The dumps that are not this job's. A rank that writes none leaves an earlier run's behind."""
    traces = {rank: each for rank, each in job.dumps.items() if isinstance(each, Trace)}
    size = job.size or max(traces, default=-1) + 1
    for rank in job.dumps.keys() - traces.keys():
        if rank >= size and (traces or job.dumps[rank] is Dump.DAMAGED):
            yield rank, f"is named for rank {rank}, and the job has {size:,} ranks"
    if not traces:
        return
    middle = median_low((trace.seconds, rank) for rank, trace in traces.items())[1]
    usual = traces[middle]
    for rank, trace in traces.items():
        apart = trace.seconds[1] < usual.seconds[0] or usual.seconds[1] < trace.seconds[0]
        # A wrong clock alone sets none aside.
        if apart and (_overtook(trace, usual) or _overtook(usual, trace)):
            yield rank, "is a dump of another run, by its times and its calls"


def _overtook(one: Trace, other: Trace) -> bool:
    """Whether it finished a collective that the other has not issued."""
    return any(call.number > other.issued.get(call.group, call.number) for call in one.finished)
