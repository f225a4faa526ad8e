"""Kinds that clusters serve under different versions, or not at all."""

from collections.abc import Iterable, Iterator

from commval_operator.kube.client import Client, Json, tolerating
from commval_operator.kube.kinds import Kind


def of_any_version(
    client: Client, versions: Iterable[Kind], namespace: str | None = None, **selectors: str
) -> Iterator[Json]:
    """Each version shows every object, so the first one served will do. There may be none."""
    for kind in versions:
        with tolerating(404):
            yield from client.items(kind, namespace, **selectors)
            return
