"""The objects of one kind in one namespace, parsed, and fetched only when they have changed."""

from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from typing import Generic, TypeVar

from commval_operator.client import Client, Json
from commval_operator.kinds import Kind

_T = TypeVar("_T")


class Mirror(Generic[_T]):
    def __init__(
        self,
        client: Client,
        namespace: str,
        kind: Kind,
        parse: Callable[[Json, _T | None], _T],
        label: str | None = None,
    ) -> None:
        self._client, self._namespace, self._kind = client, namespace, kind
        self._parse, self._label = parse, label
        self._versions: dict[str, str] = {}
        self.objects: dict[str, _T] = {}

    def differences(self) -> set[str]:
        """The names of what was added, changed or deleted, from a listing of metadata alone."""
        items = self._client.items(
            self._kind, self._namespace, labels=self._label, metadata_only=True
        )
        listed = {(item["metadata"]["name"], item["metadata"]["resourceVersion"]) for item in items}
        return {name for name, _ in listed ^ self._versions.items()}

    def fetch(self, names: Iterable[str], pool: Executor) -> None:
        names = list(names)
        for name, fetched in zip(names, pool.map(self._fetch, names), strict=True):
            if fetched:
                self._versions[name], self.objects[name] = fetched
            elif name in self._versions:
                del self._versions[name], self.objects[name]

    def note(self, name: str, version: str, written: _T) -> None:
        """Takes the reply to a write. Should it be out of date, the next listing shows that."""
        self._versions[name], self.objects[name] = version, written

    def _fetch(self, name: str) -> tuple[str, _T] | None:
        item = self._client.get(self._kind, self._namespace, name)
        if item is None or (self._label and self._label not in item["metadata"].get("labels", {})):
            return None
        return item["metadata"]["resourceVersion"], self._parse(item, self.objects.get(name))
