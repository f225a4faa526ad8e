import io
import re
from types import SimpleNamespace

from rich.console import Console
from rich.live import Live

from commval.api.status import GroupCounts, GroupStatus, ValidationStatus
from commval_cli.live import LiveView


def status(**groups):
    shown = [GroupStatus(name=n, phase=p, nodes=2, message=m) for n, (p, m) in groups.items()]
    running = sum(group.phase == "Running" for group in shown)
    counts = GroupCounts(total=len(shown), running=running, failed=len(shown) - running)
    return ValidationStatus(phase="Running", groups=shown, counts=counts)


def shown(statuses, terminal=False):
    options = {"force_terminal": terminal, "force_interactive": terminal, "_environ": {}}
    console = Console(file=io.StringIO(), width=80, **options)
    with Live(console=console, transient=True, auto_refresh=False) as live:
        view = LiveView(live)
        for each in statuses:
            view.show(each)
            live.refresh()
    return console.file.getvalue()


def test_a_log_gets_each_change_once_and_no_control_codes():
    first = status(a=("Running", "allreduce"), b=("Running", None))
    second = status(a=("Failed", "LinkDown: \x1b[2J[red]x"), b=("Running", None))
    lines = shown([ValidationStatus(), first, first, second, second]).splitlines()
    assert [re.sub(r"^\[ *\w+\] ", "", line) for line in lines] == [
        "Waiting for the operator to pick it up.",
        "a  Running  allreduce",
        "b  Running",
        "2 groups: 2 running",
        "a  Failed  LinkDown: \\x1b[2J[red]x",
        "2 groups: 1 running, 1 failed",
    ]


def test_a_terminal_keeps_the_verdicts_and_redraws_a_screenful_of_the_rest():
    racks = {f"rack-{n}": ("Running", "x" * 200) for n in range(100)}
    output = shown([status(bad=("Failed", "LinkDown"), **racks)], terminal=True)
    assert len(re.findall(r"\[ *\w+\] ", output)) == output.count("bad  Failed  LinkDown") == 1
    assert "and 88 more" in output
    assert "rack-12" not in output
    assert "x" * 80 not in output


def test_a_log_is_spared_each_worker_but_hears_what_scheduling_is_stuck_on(monkeypatch):
    clock = [0]
    monkeypatch.setattr("commval_cli.live.time", SimpleNamespace(monotonic=lambda: clock[0]))

    def each_second():
        for second in range(100):
            clock[0] = second
            yield status(a=("Scheduling", f"{min(second, 17)} of 18 workers are ready"))

    assert re.findall(r"(\d+) of 18", shown(each_second())) == ["0", "17"]
