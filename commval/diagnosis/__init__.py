"""Says why a user's job stopped: the ranks that held it up, and whose fault that is."""

import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path

from commval.api.model import Backend
from commval.diagnosis.conclusion import Conclusion
from commval.diagnosis.files import JobFiles
from commval.errors import InputError
from commval.hosts import fold_hosts
from commval.importers import Expectations, add_hang, file_output
from commval.importers.groups import Contents
from commval.judge import build_report, judge_files
from commval.judge.hangs import find_hang
from commval.judge.hangs.model import Hang
from commval.report.diagnosis import Cause, Diagnosis, UnreadFile
from commval.report.model import Finding, Report, Verdict
from commval.words import some

_GROUP = "job"


def diagnose_paths(paths: Iterable[Path]) -> Diagnosis:
    files = JobFiles()
    files.read_paths(paths)
    report = report_on_files(files)
    assert report.diagnosis
    return report.diagnosis


def report_on_files(files: JobFiles) -> Report:
    contents = files.finish()
    if not files.used:
        reasons = some((f"{each.file}: {each.reason}" for each in files.unread), 8, "\n")
        raise InputError(f"there is no log, dump or RAS report to go by\n{reasons}".strip())
    report, nodes = diagnose(contents, files.unread)
    assert report.diagnosis
    if nodes:
        report.diagnosis.command = command_to_test(nodes)
    return report


def diagnose(
    contents: Contents, unread: Sequence[UnreadFile], of_nodes: Sequence[Finding] = ()
) -> tuple[Report, list[str] | None]:
    """The report, and the nodes to test. `of_nodes` is what readings and tests have found."""
    add_hang(contents, hang := find_hang(contents.job))
    groups = judge_files([file_output(_GROUP, contents, Expectations())], [])
    logged = [finding for group in groups for finding in group.findings]
    conclusion = Conclusion(contents, hang or Hang(), logged, of_nodes)
    diagnosis = conclusion.diagnosis
    diagnosis.unread = list(unread)
    report = build_report(groups, backend=Backend.CUDA)
    report.diagnosis = diagnosis
    report.verdict = Verdict.FAILED if diagnosis.cause is Cause.HARDWARE else report.verdict
    return report, conclusion.nodes_to_test


def command_to_test(nodes: Sequence[str]) -> str:
    hosts = fold_hosts(nodes, len(nodes)).replace(", ", ",")
    return shlex.join(["commval", "start", "--node", hosts, "--wait-for-busy"])
