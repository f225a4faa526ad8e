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
from typing import Any, Self
from urllib.parse import urlencode

import urllib3
from kubernetes import config
from kubernetes.client import Configuration
from kubernetes.client.rest import RESTClientObject

from commval import __version__
from commval.errors import InputError
from commval_operator.kube.kinds import CONFIG_MAPS, PODS, Kind

Json = dict[str, Any]

_PAGE = 250
"""Of objects. A worker pod of a 1,000-node group takes 160 KB."""
_METADATA_PAGE = 1000
_CONFIG_MAP_PAGE = 20
"""A rack's report or record is about 100 KB. With a burn-in's evidence, one is 1 MB of JSON."""
_TIMEOUT = urllib3.Timeout(connect=5, read=30)
_LOG_TIMEOUT = urllib3.Timeout(connect=5, read=15)
_LOG_SECONDS = 60
_TAIL_TIMEOUT = urllib3.Timeout(total=3)
_TAIL_BYTES = 1 << 18
_RETRY = urllib3.Retry(
    3,
    allowed_methods=["GET"],
    status_forcelist=[429, 500, 502, 503, 504],
    backoff_factor=0.1,
    raise_on_status=False,
)
"""A listing is many reads, so each is retried. A write that fails is decided anew instead."""
_JSON = "application/json"
_METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


class ApiError(Exception):
    def __init__(self, code: int, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.code = code
        """The HTTP status, or 0 where no reply came."""
        self.retry_after = retry_after


@contextmanager
def tolerating(*codes: int) -> Iterator[None]:
    """Goes on after the block if the API server answers with one of these statuses."""
    try:
        yield
    except ApiError as error:
        if error.code not in codes:
            raise


class Client:
    def __init__(self, configuration: Configuration, namespace: str = "default") -> None:
        configuration.connection_pool_maxsize = 32
        self.default_namespace = namespace
        self._configuration = configuration
        self._pool = RESTClientObject(configuration).pool_manager
        self._requests: Counter[tuple[str, int]] = Counter()
        self._lock = threading.Lock()
        self.on_write: Callable[[Kind, str | None, str, Json | None], None] = lambda *_: None
        """Is told of each write: the object as it now is, or None if it must be read."""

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
        return self._unless_absent("GET", kind.path(namespace, name))

    def items(self, kind: Kind, namespace: str | None = None, **selectors: str) -> Iterator[Json]:
        for page in self.pages(kind, namespace, False, **selectors):
            yield from page["items"] or []

    def pages(
        self,
        kind: Kind,
        namespace: str | None,
        metadata_only: bool,
        labels: str = "",
        fields: str = "",
        not_before: str = "",
    ) -> Iterator[Json]:
        """A listing bit by bit, so that memory stays flat. A kind that is absent raises 404.

        With a resourceVersion in `not_before`, the API server may answer from its own cache.
        """
        whole = _CONFIG_MAP_PAGE if kind is CONFIG_MAPS else _PAGE
        accept, limit = (_METADATA_ONLY, _METADATA_PAGE) if metadata_only else (_JSON, whole)
        query = {"limit": limit, "labelSelector": labels, "fieldSelector": fields}
        start = {"resourceVersion": not_before, "resourceVersionMatch": "NotOlderThan"}
        while True:
            asked = query | start if not_before and "continue" not in query else query
            given = urlencode({key: value for key, value in asked.items() if value})
            page = self._json("GET", f"{kind.path(namespace)}?{given}", accept=accept)
            yield page
            query["continue"] = page["metadata"].get("continue")
            if not query["continue"]:
                return

    def watch(self, kind: Kind, version: int, seconds: int) -> Iterator[Json]:
        """The changes to a cluster-wide kind after `version`, until it is time to list again."""
        query = urlencode({"watch": 1, "resourceVersion": version, "timeoutSeconds": seconds})
        timeout = urllib3.Timeout(connect=5, read=seconds + 10)
        options = {"timeout": timeout, "retries": False, "preload_content": False}
        with self._send("GET", f"{kind.path(None)}?{query}", {"Accept": _JSON}, **options) as lines:
            try:
                for event in map(json.loads, lines):
                    if event["type"] == "ERROR":
                        raise ApiError(event["object"]["code"], event["object"]["message"])
                    yield event
            except (urllib3.exceptions.HTTPError, ValueError) as error:
                raise ApiError(0, f"the watch broke off: {error}") from None

    def serves(self, kind: Kind, namespace: str | None) -> bool:
        """Whether the cluster has this kind at all."""
        return self._unless_absent("GET", f"{kind.path(namespace)}?limit=1") is not None

    def create(self, kind: Kind, body: Json, *, dry_run: bool = False) -> Json:
        # Strict, or a misspelt key in a user's volume would be dropped without a word.
        query = "?fieldValidation=Strict" + ("&dryRun=All" if dry_run else "")
        namespace, name = map(body.get("metadata", {}).get, ("namespace", "name"))
        return self._write(kind, namespace, name, "POST", kind.path(namespace) + query, body)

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
        self,
        kind: Kind,
        namespace: str | None,
        name: str,
        changes: Json,
        subresource: str = "",
        *,
        strategic: bool = False,
    ) -> Json:
        """A merge patch. With metadata.resourceVersion, it fails if the object has changed."""
        path = f"{kind.path(namespace, name)}/{subresource}".rstrip("/")
        style = "strategic-merge" if strategic else "merge"
        return self._write(
            kind, namespace, name, "PATCH", path, changes, f"application/{style}-patch+json"
        )

    def replace_status(self, kind: Kind, namespace: str, name: str, uid: str, status: Json) -> None:
        operations = [
            {"op": "test", "path": "/metadata/uid", "value": uid},
            {"op": "add", "path": "/status", "value": status},
        ]
        path = f"{kind.path(namespace, name)}/status"
        self._write(kind, namespace, name, "PATCH", path, operations, "application/json-patch+json")

    def delete(self, kind: Kind, namespace: str | None, name: str, **preconditions: str) -> None:
        """Deletes the object, and in the background what it owns. Gone already is fine."""
        options = {"propagationPolicy": "Background", "preconditions": preconditions}
        try:
            self._unless_absent("DELETE", kind.path(namespace, name), options)
        finally:
            self.on_write(kind, namespace, name, None)

    def pod_log(
        self, namespace: str, pod: str, container: str, max_bytes: int, *, previous: bool = False
    ) -> bytes:
        """The log's last `max_bytes`."""
        path = f"{PODS.path(namespace, pod)}/log?container={container}"
        path += "&previous=true" if previous else ""
        response = self._send(
            "GET",
            path,
            {"Accept": "*/*"},
            timeout=_LOG_TIMEOUT,
            retries=False,
            preload_content=False,
        )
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

    def log_tail(self, namespace: str, pod: str, container: str, lines: int) -> bytes:
        query = urlencode({"container": container, "tailLines": lines, "limitBytes": _TAIL_BYTES})
        path = f"{PODS.path(namespace, pod)}/log?{query}"
        return self._send("GET", path, {"Accept": "*/*"}, timeout=_TAIL_TIMEOUT, retries=False).data

    def _write(self, kind: Kind, namespace: str | None, name: str, *request: Any) -> Json:
        reply = None
        try:
            return (reply := self._json(*request))
        finally:
            self.on_write(kind, namespace, name, reply)

    def _unless_absent(self, method: str, path: str, body: object = None) -> Json | None:
        with tolerating(404):
            return self._json(method, path, body)
        return None

    def _json(
        self,
        method: str,
        path: str,
        body: object = None,
        content_type: str = _JSON,
        accept: str = _JSON,
    ) -> Json:
        headers = {"Accept": accept, "Content-Type": content_type}
        payload = None if body is None else json.dumps(body, separators=(",", ":")).encode()
        response = self._send(method, path, headers, body=payload, timeout=_TIMEOUT, retries=_RETRY)
        try:
            reply: Json = json.loads(response.data)
        except ValueError as error:
            raise ApiError(0, f"the API server's reply broke off: {error}") from None
        return reply

    def _send(
        self, method: str, path: str, headers: dict[str, str], **options: Any
    ) -> urllib3.BaseHTTPResponse:
        host, code = self._configuration.host, 0
        headers["User-Agent"] = f"commval/{__version__}"
        # Asked each time, as tokens rotate.
        for setting in self._configuration.auth_settings().values():
            headers[setting["key"]] = setting["value"]
        try:
            response: urllib3.BaseHTTPResponse = self._pool.request(
                method, host.rstrip("/") + path, headers=headers, redirect=False, **options
            )
            code = response.status
            if code >= 300:
                raise _refusal(response)
        except urllib3.exceptions.HTTPError as error:
            last = getattr(error, "reason", None) or error
            cause = last.__cause__ or type(last).__name__
            raise ApiError(0, f"cannot reach the API server at {host}: {cause}") from None
        finally:
            with self._lock:
                self._requests[method, code] += 1
        return response


def _refusal(response: urllib3.BaseHTTPResponse) -> ApiError:
    text = response.data.decode(errors="replace").strip()
    try:
        message = str(json.loads(text)["message"])
    except (ValueError, LookupError, TypeError):
        message = text[:500] or f"HTTP {response.status}"
    wait = response.headers.get("Retry-After", "")
    return ApiError(response.status, message, int(wait) if wait.isdecimal() else 0)
