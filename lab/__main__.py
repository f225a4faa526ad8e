"""`python -m lab tools|mpi-operator|up|demo`."""

import argparse
import contextlib
import signal
import sys
from collections.abc import Callable

from lab import tools
from lab.errors import LabError

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Stopped(BaseException):
    def __init__(self, number: int) -> None:
        self.number = number


def fetch() -> None:
    """fetch the lab's programs"""
    tools.fetch()


def build() -> None:
    """build the real mpi-operator, or say why it cannot be had"""
    if reason := tools.why_no_mpi_operator():
        print(f"lab: the real mpi-operator cannot run here: {reason}", file=sys.stderr)


def up() -> None:
    """start the lab with two pretend racks, and keep it up"""
    from lab.demo import stay_up

    with contextlib.suppress(Stopped):  # the normal way to end it
        stay_up()


def demo() -> None:
    """validate two pretend racks, one of them faulty"""
    from lab.demo import run_demo

    run_demo()


def stop(number: int, _: object) -> None:
    for other in STOP_SIGNALS:
        signal.signal(other, lambda *_: None)  # a second one must not cut the clean-up short
    raise Stopped(number)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m lab", description="commval's local cluster.")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    commands: dict[str, Callable[[], None]] = {
        "tools": fetch,
        "mpi-operator": build,
        "up": up,
        "demo": demo,
    }
    for name, command in commands.items():
        subparsers.add_parser(name, help=command.__doc__).set_defaults(command=command)
    arguments = parser.parse_args()
    for number in STOP_SIGNALS:
        signal.signal(number, stop)
    try:
        arguments.command()
    except Stopped as stopped:
        print("\nInterrupted. The lab has been stopped and removed.", file=sys.stderr)
        return 128 + stopped.number
    except LabError as error:
        print(f"lab: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
