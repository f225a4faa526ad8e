"""An API server in a dict, behind the operator's real client.

It keeps resourceVersions, preconditions, finalizers and owners. It has no schemas and no rights.
"""

import itertools
import json
import re
from urllib.parse import parse_qsl, unquote, urlsplit

from commval_operator.kube.client import ApiError, Client

_PATH = re.compile(r"/apis?/(?:[^/]+/)?v\w+(?:/namespaces/([^/]+))?/([\w-]+)(?:/([^/]+))?(?:/\w+)?")
_SERVED = {
    *("commvalidations", "commvalidationschedules", "commvalidationgates", "mpijobs"),
    *("configmaps", "deployments", "events", "nodes", "pods", "priorityclasses", "resourceclaims"),
}


def merged(old, changes):
    """Applies a JSON merge patch in place."""
    for key, value in changes.items():
        if isinstance(value, dict):
            merged(old.setdefault(key, {}), value)
        elif value is None:
            old.pop(key, None)
        else:
            old[key] = value
    return old


def _selected(item, labels="", fields=""):
    own = item["metadata"].get("labels", {})
    terms = (term.partition("=") for term in labels.split(",") if term)
    named = not fields.startswith("metadata.name=") or fields[14:] == item["metadata"]["name"]
    return named and all(key in own and value in ("", own[key]) for key, _, value in terms)


class MemoryApi:
    def __init__(self, clock):
        self.clock, self.logs = clock, {}
        self.objects = {plural: {} for plural in _SERVED}
        """By plural, then by namespace and name, as JSON."""
        self.watchers = []
        """Each is called with the plural, the object, and whether it was deleted."""
        self._versions = itertools.count(1)

    def get(self, plural, name, namespace="ns"):
        text = self.objects[plural].get((None if plural == "nodes" else namespace, name))
        return text and json.loads(text)

    def list(self, plural, labels=""):
        return [e for e in map(json.loads, self.objects[plural].values()) if _selected(e, labels)]

    def create(self, plural, item):
        metadata = item["metadata"]
        if "name" not in metadata:
            metadata["name"] = f"{metadata['generateName']}{next(self._versions)}"
        if self.get(plural, metadata["name"], metadata.get("namespace")):
            raise ApiError(409, f"{metadata['name']} already exists")
        stamp = f"{self.clock():%Y-%m-%dT%H:%M:%SZ}"
        fresh = {"uid": f"uid-{next(self._versions)}", "creationTimestamp": stamp, "generation": 1}
        return self.put(plural, item | {"metadata": fresh | metadata})

    def patch(self, plural, name, changes, namespace="ns"):
        item = self._existing(plural, name, namespace, changes.get("metadata", {}))
        item["metadata"]["generation"] = item["metadata"].get("generation", 1) + ("spec" in changes)
        return self.put(plural, merged(item, changes))

    def delete(self, plural, name, namespace="ns", **preconditions):
        item = self._existing(plural, name, namespace, preconditions)
        item["metadata"].setdefault("deletionTimestamp", self.clock().isoformat())
        return self.put(plural, item)

    def put(self, plural, item):
        metadata = item["metadata"]
        key, metadata["resourceVersion"] = _key(item), str(next(self._versions))
        gone = "deletionTimestamp" in metadata and not metadata.get("finalizers")
        self.objects[plural][key] = json.dumps(item)
        if gone:
            del self.objects[plural][key]
        for watcher in self.watchers:
            watcher(plural, item, gone)
        for kind in self.objects if gone else ():
            for text in [each for each in self.objects[kind].values() if metadata["uid"] in each]:
                owned = json.loads(text)["metadata"]
                if any(o["uid"] == metadata["uid"] for o in owned.get("ownerReferences", ())):
                    self.delete(kind, owned["name"], owned.get("namespace"))
        return item

    def _existing(self, plural, name, namespace, expected):
        if not (item := self.get(plural, name, namespace)):
            raise ApiError(404, f"{name} not found")
        for field in expected.keys() & {"resourceVersion", "uid"}:
            if expected[field] != item["metadata"][field]:
                raise ApiError(409, f"{name} has been modified")
        return item

    def request(self, method, url, body, content_type):
        path, query = urlsplit(url).path, dict(parse_qsl(urlsplit(url).query))
        namespace, plural, name = (e and unquote(e) for e in _PATH.fullmatch(path).groups())
        if plural.startswith("selfsubject"):
            return {"status": {"allowed": True, "userInfo": {"username": "sre"}}}
        if plural not in _SERVED:
            raise ApiError(404, f"{plural} is not served")
        if method == "POST":
            return body if plural == "events" else self.create(plural, body)
        if method == "DELETE":
            return self.delete(plural, name, namespace, **body["preconditions"])
        if method == "GET" and name:
            return self._existing(plural, name, namespace, {})
        if method == "GET":
            texts = (t for (own, _), t in self.objects[plural].items() if namespace in (None, own))
            selectors = query.get("labelSelector", ""), query.get("fieldSelector", "")
            items = [item for item in map(json.loads, texts) if _selected(item, *selectors)]
            return {"metadata": {"resourceVersion": str(next(self._versions))}, "items": items}
        if "json-patch" in content_type:
            item = self._existing(plural, name, namespace, {"uid": body[0]["value"]})
            return self.put(plural, item | {"status": body[1]["value"]})
        if "strategic" in content_type:
            (new,) = body["status"]["conditions"]
            old = self._existing(plural, name, namespace, {})["status"]["conditions"]
            others = [each for each in old if each["type"] != new["type"]]
            body["status"]["conditions"] = others + [new] * ("$patch" not in new)
        return self.patch(plural, name, body, namespace)


def _key(item):
    return item["metadata"].get("namespace"), item["metadata"]["name"]


class MemoryClient(Client):
    def __init__(self, api):
        self.api, self.default_namespace = api, "ns"
        self.on_write = lambda *_: None
        self.before_write = lambda method, path: None
        """Lets a test get in between a reading and the write that rests on it."""

    def request_counts(self):
        return {}

    def _json(self, method, path, body=None, content_type="", accept=""):
        if method != "GET":
            self.before_write(method, path)
        return self.api.request(method, path, json.loads(json.dumps(body)), content_type)

    def pod_log(self, namespace, pod, *_, previous=False):
        return self.api.logs[f"{pod} before" if previous else pod]
