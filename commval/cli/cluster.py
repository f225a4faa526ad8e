"""What the commands that read a cluster share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from commval.errors import InputError

if TYPE_CHECKING:
    from commval_operator.kube.client import Client

NamespaceOption = Annotated[
    str | None, typer.Option("--namespace", "-n", help="The namespace; the context's if left out.")
]
ContextOption = Annotated[str | None, typer.Option(help="The kubeconfig context.")]
KubeconfigOption = Annotated[str | None, typer.Option(help="The kubeconfig file.")]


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
        raise InputError(str(error)) from None
