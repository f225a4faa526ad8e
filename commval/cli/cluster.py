"""What the commands that read a cluster share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from commval.errors import InputError

if TYPE_CHECKING:
    from commval_operator.kube.client import Client

NamespaceOption = Annotated[
    str | None, typer.Option("--namespace", "-n", help="The namespace that the operator serves.")
]
ContextOption = Annotated[str | None, typer.Option(help="The kubeconfig context.")]
KubeconfigOption = Annotated[str | None, typer.Option(help="The kubeconfig file.")]
PodsOption = Annotated[
    str | None,
    typer.Option(metavar="SELECTOR", help="The nodes of the pods that have these labels."),
]
PodsNamespaceOption = Annotated[
    str | None, typer.Option(metavar="NAMESPACE", help="Where those pods are; any if left out.")
]
TimeoutOption = Annotated[
    str | None,
    typer.Option(
        metavar="DURATION", help="Wait no longer than this, such as 30m. The run goes on."
    ),
]


def seconds(flag: str, duration: str | None) -> int | None:
    from commval.units import parse_duration

    try:
        return None if duration is None else parse_duration(duration)
    except ValueError as error:
        raise InputError(f"{flag}: {error}") from None


@contextmanager
def operator_extra() -> Iterator[None]:
    """Wraps imports that only the `operator` extra satisfies."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f"reading a cluster needs {error.name}: from the checkout, pip install '.[operator]'"
        ) from None


@contextmanager
def connection(kubeconfig: str | None, context: str | None) -> Iterator["Client"]:
    """A missing extra, a bad kubeconfig and a refused request all become an InputError."""
    with operator_extra():
        from commval_operator.kube.client import ApiError, Client
    try:
        yield Client.from_kubeconfig(kubeconfig, context)
    except ApiError as error:
        hint = "\ndocs/reference/cli.md#rights lists what each command needs"
        raise InputError(f"{error}{hint if error.code == 403 else ''}") from None
