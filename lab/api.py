"""A small client for the lab's API server, in plain dictionaries.

It shares no code with the operator's client, so that tests see the cluster independently.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import urllib3

from lab.errors import LabError

Object = dict[str, Any]
Objects = list[Object]

MERGE = "application/merge-patch+json"
STRATEGIC = "application/strategic-merge-patch+json"
_APPLY = "application/apply-patch+yaml"
_DISCOVERY = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"
UNREACHABLE = 0


class ApiError(LabError):
    """A refused request; `status` is its HTTP status, or `UNREACHABLE`."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class _Resource:
    prefix: str
    plural: str
    namespaced: bool


class Api:
    """Objects are addressed by kind and name. `namespace=None` is the default namespace."""

    def __init__(self, url: str, certificate: Path, token: str, namespace: str) -> None:
        self.url = url
        self.namespace = namespace
        self._token = token
        self._pool = urllib3.PoolManager(ca_certs=str(certificate), maxsize=32, retries=False)
        self._resources: dict[str, _Resource] = {}

    def get(self, kind: str, name: str, namespace: str | None = None) -> Object:
        return self._json("GET", self._path(kind, namespace, name))

    def find(self, kind: str, name: str, namespace: str | None = None) -> Object | None:
        """Like `get`, but None when there is no such object."""
        try:
            return self.get(kind, name, namespace)
        except ApiError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return None
            raise

    def list(self, kind: str, namespace: str | None = None, labels: str = "") -> Objects:
        """The objects that match a label selector; `namespace=""` means all namespaces."""
        return self.snapshot(kind, namespace, labels)[0]

    def create(self, body: Object) -> Object:
        return self._json("POST", self._path(body["kind"], body["metadata"].get("namespace")), body)

    def apply(self, body: Object) -> Object:
        metadata = body["metadata"]
        path = self._path(body["kind"], metadata.get("namespace"), metadata["name"])
        return self._json("PATCH", f"{path}?fieldManager=lab&force=true", body, _APPLY)

    def patch(
        self,
        kind: str,
        name: str,
        body: Object,
        namespace: str | None = None,
        *,
        subresource: str = "",
        style: str = MERGE,
    ) -> Object:
        return self._json("PATCH", self._path(kind, namespace, name, subresource), body, style)

    def delete(self, kind: str, name: str, namespace: str | None = None, **options: Any) -> None:
        """Deletes the object if it is there; `options` are the fields of DeleteOptions."""
        try:
            self._json("DELETE", self._path(kind, namespace, name), options)
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise

    def log(self, pod: str, namespace: str | None = None) -> bytes:
        return self.request("GET", self._path("Pod", namespace, pod, "log")).data

    def token(self, service_account: str, namespace: str | None = None) -> str:
        path = self._path("ServiceAccount", namespace, service_account, "token")
        reply = self._json("POST", path, {"spec": {"expirationSeconds": 30 * 24 * 3600}})
        return str(reply["status"]["token"])

    def watch(self, kind: str, version: str, seconds: int = 600) -> Iterator[tuple[str, Object]]:
        """Each change to `kind`, in any namespace, since resource version `version`."""
        query = urlencode({"watch": 1, "resourceVersion": version, "timeoutSeconds": seconds})
        response = self.request("GET", f"{self._path(kind, '')}?{query}", stream=True)
        try:
            for line in response:
                event = json.loads(line)
                if event["type"] == "ERROR":
                    raise ApiError(event["object"]["code"], event["object"]["message"])
                yield event["type"], event["object"]
        except (urllib3.exceptions.HTTPError, json.JSONDecodeError) as error:
            raise ApiError(UNREACHABLE, f"the watch of {kind} broke: {error}") from error
        finally:
            response.close()

    def snapshot(
        self, kind: str, namespace: str | None = None, labels: str = ""
    ) -> tuple[Objects, str]:
        """A list, and the resource version to watch from."""
        query = urlencode({"labelSelector": labels})
        reply = self._json("GET", f"{self._path(kind, namespace)}?{query}")
        return reply["items"], reply["metadata"]["resourceVersion"]

    def request(
        self,
        method: str,
        path: str,
        body: Object | None = None,
        headers: dict[str, str] | None = None,
        stream: bool = False,
    ) -> urllib3.BaseHTTPResponse:
        try:
            response = self._pool.request(
                method,
                self.url + path,
                body=None if body is None else json.dumps(body),
                headers={"Authorization": f"Bearer {self._token}", **(headers or {})},
                timeout=urllib3.Timeout(connect=30, read=None if stream else 90),
                preload_content=not stream,
            )
        except urllib3.exceptions.HTTPError as error:
            raise ApiError(UNREACHABLE, f"{method} {path}: {error}") from error
        if response.status >= HTTPStatus.BAD_REQUEST:
            try:
                message = response.json()["message"]
            except (ValueError, KeyError):
                message = response.data.decode(errors="replace")
            raise ApiError(response.status, f"{method} {path}: {message}")
        return response

    def _json(
        self, method: str, path: str, body: Object | None = None, style: str = "application/json"
    ) -> Object:
        reply: Object = self.request(method, path, body, {"Content-Type": style}).json()
        return reply

    def _path(self, kind: str, namespace: str | None, *rest: str) -> str:
        if kind not in self._resources:
            self._discover()
        if (resource := self._resources.get(kind)) is None:
            raise ApiError(HTTPStatus.NOT_FOUND, f"the API server does not serve {kind}")
        namespace = self.namespace if namespace is None else namespace
        scope = ["namespaces", namespace] if resource.namespaced and namespace else []
        return "/".join([resource.prefix, *scope, resource.plural, *filter(None, rest)])

    def _discover(self) -> None:
        for root in ("/api", "/apis"):
            for group in self.request("GET", root, headers={"Accept": _DISCOVERY}).json()["items"]:
                preferred = group["versions"][0]
                parts = [root, group["metadata"].get("name"), preferred["version"]]
                for entry in preferred.get("resources", []):
                    resource = _Resource(
                        "/".join(filter(None, parts)),
                        entry["resource"],
                        entry["scope"] == "Namespaced",
                    )
                    self._resources.setdefault(entry["responseKind"]["kind"], resource)


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def condition(item: Object, kind: str) -> Object | None:
    """The condition of type `kind`, if it is true."""
    conditions: Objects = item.get("status", {}).get("conditions") or []
    return next((c for c in conditions if c["type"] == kind and c["status"] == "True"), None)


def owner_reference(owner: Object, api_version: str, kind: str) -> Object:
    metadata = owner["metadata"]
    return {
        "apiVersion": api_version,
        "kind": kind,
        "name": metadata["name"],
        "uid": metadata["uid"],
        "controller": True,
        "blockOwnerDeletion": True,
    }
