"""The one module that talks to the API server.

It uses the `kubernetes` package for credentials and TLS, and plain JSON for objects: typed
models take three times the memory on a large fleet, and cannot read a log that is not UTF-8.
"""

import json
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self, TypeVar
from urllib.parse import urlencode

import urllib3
from kubernetes import config
from kubernetes.client import Configuration
from kubernetes.client.rest import RESTClientObject

from commval import __version__
from commval.errors import InputError
from commval_operator.kinds import PODS, Kind
from commval_operator.page import Page

Json = dict[str, Any]
_T = TypeVar("_T")

_FIRST_PAGE = 150
_PAGE_BYTES = 2 << 20
_METADATA_PAGE = 2000
_TIMEOUT = urllib3.Timeout(connect=5, read=30)
_LOG_TIMEOUT = urllib3.Timeout(connect=5, read=15)
_LOG_SECONDS = 60
_JSON = "application/json"
_METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
_METADATA_REPLY = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
_READ_ATTEMPTS = 4
_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


class ApiError(Exception):
    def __init__(self, code: int, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.code = code
        """The HTTP status, or 0 where no reply came."""
        self.retry_after = retry_after


class Client:
    def __init__(self, configuration: Configuration, namespace: str = "default") -> None:
        configuration.connection_pool_maxsize = 32
        self.default_namespace = namespace
        self._configuration = configuration
        self._pool = RESTClientObject(configuration).pool_manager
        self._requests: Counter[tuple[str, int]] = Counter()
        self._lock = threading.Lock()

    @classmethod
    def in_cluster(cls) -> Self:
        """The pod's service account; outside a pod, the kubeconfig."""
        configuration = Configuration()
        try:
            config.load_incluster_config(client_configuration=configuration)
        except config.ConfigException:
            return cls.from_kubeconfig()
        return cls(
            configuration, _OWN_NAMESPACE.read_text() if _OWN_NAMESPACE.exists() else "default"
        )

    @classmethod
    def from_kubeconfig(cls, path: str | None = None, context: str | None = None) -> Self:
        configuration = Configuration()
        try:
            config.load_kube_config(path, context, configuration, persist_config=False)
            contexts, current = config.list_kube_config_contexts(path)
        except Exception as error:  # The loader lets YAML, OS and type errors through.
            raise InputError(
                f"cannot use the kubeconfig ({error}); set KUBECONFIG or pass --kubeconfig"
            ) from None
        chosen = next((entry for entry in contexts if entry["name"] == context), current)
        return cls(configuration, chosen["context"].get("namespace") or "default")

    def request_counts(self) -> dict[tuple[str, int], int]:
        with self._lock:
            return dict(self._requests)

    def get(self, kind: Kind, namespace: str | None, name: str) -> Json | None:
        try:
            return self._read(kind.path(namespace, name), _decoded)
        except ApiError as error:
            if error.code != 404:
                raise
        return None

    def items(
        self,
        kind: Kind,
        namespace: str | None = None,
        *,
        labels: str | None = None,
        fields: str | None = None,
        metadata_only: bool = False,
        cached_since: str | None = None,
    ) -> Iterator[Json]:
        """Page by page, so that memory stays flat. A kind that is not installed raises 404.

        With `cached_since`, one page from the server's cache, no older than that resourceVersion.
        """
        accept = _METADATA_ONLY if metadata_only else _JSON
        limit, token = _METADATA_PAGE if metadata_only else _FIRST_PAGE, None
        while True:
            query = {
                "limit": limit,
                "labelSelector": labels,
                "fieldSelector": fields,
                "continue": token,
            }
            if cached_since:
                query |= {"limit": None, "resourceVersion": cached_since}
            given = urlencode({key: value for key, value in query.items() if value})
            page, item = self._read(f"{kind.path(namespace)}?{given}", Page, accept), None
            with _receiving():
                for item in page.items():
                    yield item
            if not (token := page.token):
                return
            if item:
                # A worker of a 1,000-node group is twenty times the size of a rack's.
                limit = max(1, _PAGE_BYTES // len(json.dumps(item)))
            del page  # Or two pages would be in memory at once.

    def items_if_served(
        self, kind: Kind, namespace: str | None = None, *, labels: str | None = None
    ) -> list[Json] | None:
        """None if the cluster does not have this kind."""
        try:
            return list(self.items(kind, namespace, labels=labels))
        except ApiError as error:
            if error.code != 404:
                raise
        return None

    def create(self, kind: Kind, body: Json, *, dry_run: bool = False) -> Json:
        # Strict, or a misspelt key in a user's volume would be dropped without a word.
        query = "?fieldValidation=Strict" + ("&dryRun=All" if dry_run else "")
        return self._json(
            "POST", kind.path(body.get("metadata", {}).get("namespace")) + query, body
        )

    def ensure(self, kind: Kind, body: Json) -> bool:
        """Creates the object unless it exists, and says whether it did."""
        try:
            self.create(kind, body)
        except ApiError as error:
            # A busy quota also answers 409.
            if error.code != 409 or "already exists" not in str(error):
                raise
            return False
        return True

    def patch(
        self, kind: Kind, namespace: str | None, name: str, changes: Json, subresource: str = ""
    ) -> Json:
        """A merge patch. With metadata.resourceVersion, it fails if the object has changed."""
        path = f"{kind.path(namespace, name)}/{subresource}".rstrip("/")
        accept = _JSON if subresource else _METADATA_REPLY
        return self._json("PATCH", path, changes, "application/merge-patch+json", accept)

    def amend(self, kind: Kind, namespace: str, name: str, changes: Json) -> Json:
        """Like `patch`, for maps of a built-in kind, and returns only the object's metadata.

        The server applies a strategic patch without scanning a large object's JSON several times.
        """
        path, strategic = kind.path(namespace, name), "application/strategic-merge-patch+json"
        return self._json("PATCH", path, changes, strategic, _METADATA_REPLY)

    def replace_status(self, kind: Kind, namespace: str, name: str, uid: str, status: Json) -> None:
        operations = [
            {"op": "test", "path": "/metadata/uid", "value": uid},
            {"op": "add", "path": "/status", "value": status},
        ]
        path = f"{kind.path(namespace, name)}/status"
        self._json("PATCH", path, operations, "application/json-patch+json", _METADATA_REPLY)

    def delete(self, kind: Kind, namespace: str | None, name: str, **preconditions: str) -> None:
        """Deletes the object, and in the background what it owns. Gone already is fine."""
        options = {"propagationPolicy": "Background", "preconditions": preconditions}
        try:
            self._json("DELETE", kind.path(namespace, name), options)
        except ApiError as error:
            if error.code != 404:
                raise

    def pod_log(self, namespace: str, pod: str, container: str, max_bytes: int) -> bytes:
        """The log's last `max_bytes`."""
        path = f"{PODS.path(namespace, pod)}/log?container={container}"
        response = self._send("GET", path, {"Accept": "*/*"}, None, _LOG_TIMEOUT)
        deadline, log = time.monotonic() + _LOG_SECONDS, bytearray()
        try:
            for chunk in response.stream(1 << 16):
                log += chunk
                del log[:-max_bytes]
                if time.monotonic() > deadline:
                    response.close()
                    raise ApiError(0, f"the log took over {_LOG_SECONDS}s to arrive")
        except urllib3.exceptions.HTTPError as error:
            raise ApiError(0, f"the log broke off: {error}") from None
        return bytes(log)

    def _read(self, path: str, decode: Callable[[bytes], _T], accept: str = _JSON) -> _T:
        """One observation is many reads, so each is retried rather than all of them."""

        def once() -> _T:
            response = self._send("GET", path, {"Accept": accept}, None, _TIMEOUT)
            with _receiving():
                return decode(response.data)

        for attempt in range(1, _READ_ATTEMPTS):
            try:
                return once()
            except ApiError as error:
                if 0 < error.code < 500 and error.code != 429:
                    raise
                time.sleep(min(error.retry_after, 5) or 0.1 * attempt)
        return once()

    def _json(
        self,
        method: str,
        path: str,
        body: object,
        content_type: str = _JSON,
        accept: str = _JSON,
    ) -> Json:
        headers = {"Accept": accept, "Content-Type": content_type}
        payload = json.dumps(body, separators=(",", ":")).encode()
        response = self._send(method, path, headers, payload, _TIMEOUT)
        with _receiving():
            return _decoded(response.data)

    def _send(
        self,
        method: str,
        path: str,
        headers: dict[str, str],
        payload: bytes | None,
        timeout: urllib3.Timeout,
    ) -> urllib3.BaseHTTPResponse:
        host, code = self._configuration.host, 0
        # Asked each time, as tokens rotate.
        for setting in self._configuration.auth_settings().values():
            headers[setting["key"]] = setting["value"]
        try:
            response: urllib3.BaseHTTPResponse = self._pool.request(
                method,
                host.rstrip("/") + path,
                body=payload,
                headers=headers | {"User-Agent": f"commval/{__version__}"},
                timeout=timeout,
                retries=False,
                preload_content=False,
            )
            code = response.status
            if code >= 300:
                raise _refusal(response)
        except urllib3.exceptions.HTTPError as error:
            cause = error.__cause__ or type(error).__name__
            raise ApiError(0, f"cannot reach the API server at {host}: {cause}") from None
        finally:
            with self._lock:
                self._requests[method, code] += 1
        return response


@contextmanager
def _receiving() -> Iterator[None]:
    try:
        yield
    except (ValueError, urllib3.exceptions.HTTPError) as error:
        raise ApiError(0, f"the API server's reply broke off: {error}") from None


def _decoded(reply: bytes) -> Json:
    item: Json = json.loads(reply)
    return item


def _refusal(response: urllib3.BaseHTTPResponse) -> ApiError:
    text = response.data.decode(errors="replace").strip()
    try:
        message = str(json.loads(text)["message"])
    except (ValueError, LookupError, TypeError):
        message = text[:500] or f"HTTP {response.status}"
    wait = response.headers.get("Retry-After", "")
    return ApiError(response.status, message, int(wait) if wait.isdecimal() else 0)
