"""A pod's files, environment and command line, made of a folder in place of a container."""

import base64
import getpass
import json
import os
import re
import sys
from pathlib import Path

from lab import tools
from lab.api import Api, Object
from lab.errors import LabError

# What a real pod gets from its image and its network, which the lab's pods share.
LAB_ENVIRONMENT = {
    "OMPI_MCA_plm_rsh_no_tree_spawn": "1",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "OMPI_MCA_btl": "self,tcp",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_if_base_do_not_resolve": "1",
    "OMPI_MCA_rtc": "^hwloc",
    "OMPI_MCA_mpi_yield_when_idle": "1",  # each node believes that it has the cores to itself
    "OMPI_ALLOW_RUN_AS_ROOT": "1",  # pods run as whoever runs the lab
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "PYTHONUNBUFFERED": "1",
}


class ConfigError(LabError):
    """The pod refers to something that is not there, or that the lab cannot provide."""


class Sandbox:
    """Volumes are written under `root`, and mount paths in arguments and variables point there."""

    def __init__(self, api: Api, pod: Object, folder: Path, programs: Path) -> None:
        self._api = api
        self._pod = pod
        self._container: Object = pod["spec"]["containers"][0]
        self._mounts: list[Object] = self._container.get("volumeMounts", [])
        self._programs = programs
        self.folder = folder
        self.root = folder / "root"
        self.home = self.root / "home"

    def path(self, in_container: str) -> Path:
        return self.root / in_container.lstrip("/")

    def write_files(self) -> None:
        if len(self._pod["spec"]["containers"]) > 1 or self._pod["spec"].get("initContainers"):
            raise ConfigError("the lab's nodes run only pods with one container")
        for folder in (self.home, self.path("/tmp")):
            folder.mkdir(parents=True, exist_ok=True)
        (self.folder / "login.json").write_text(json.dumps(self._login_environment()))
        volumes = {volume["name"]: volume for volume in self._pod["spec"].get("volumes", [])}
        for mount in self._mounts:
            target = self.path(mount["mountPath"])
            files = self._volume_files(volumes[mount["name"]])
            if mount.get("subPath") in files:
                target, files = target.parent, {target.name: files[mount["subPath"]]}
            target.mkdir(parents=True, exist_ok=True)
            for name, content in files.items():
                (target / name).parent.mkdir(parents=True, exist_ok=True)
                (target / name).write_bytes(content)

    def environment(self) -> dict[str, str]:
        return {
            **self._login_environment(),
            **LAB_ENVIRONMENT,
            "HOSTNAME": self._pod["spec"].get("hostname", self._pod["metadata"]["name"]),
            "LAB_POD": str(self.folder),
            **{name: self._relocate(value) for name, value in self._declared().items()},
        }

    def command(self) -> list[str]:
        if "command" not in self._container:
            raise ConfigError("the lab has no images, so a container must name its command")
        declared = self._declared()
        words = [*self._container["command"], *self._container.get("args", [])]
        return [self._relocate(expand(word, declared)) for word in words]

    def _login_environment(self) -> dict[str, str]:
        search = [self._programs, Path(sys.executable).parent, tools.BIN, "/usr/bin", "/bin"]
        return {
            "HOME": str(self.home),
            "PATH": os.pathsep.join(map(str, search)),
            "TMPDIR": str(self.path("/tmp")),
            "USER": getpass.getuser(),
        }

    def _declared(self) -> dict[str, str]:
        values: dict[str, str] = {}
        for source in self._container.get("envFrom", []):
            for key, kind in (("configMapRef", "ConfigMap"), ("secretRef", "Secret")):
                if key in source:
                    for name, value in self._data(kind, source[key]).items():
                        values[source.get("prefix", "") + name] = value.decode()
        for variable in self._container.get("env", []):
            if "valueFrom" not in variable:
                values[variable["name"]] = expand(variable.get("value", ""), values)
            elif (found := self._value_from(variable["valueFrom"])) is not None:
                values[variable["name"]] = found
        return values

    def _value_from(self, source: Object) -> str | None:
        if "fieldRef" in source:
            return field(self._pod, source["fieldRef"]["fieldPath"])
        for key, kind in (("configMapKeyRef", "ConfigMap"), ("secretKeyRef", "Secret")):
            if reference := source.get(key):
                value = self._data(kind, reference).get(reference["key"])
                if value is None and not reference.get("optional"):
                    raise ConfigError(f"couldn't find key {reference['key']} in {kind}")
                return None if value is None else value.decode()
        raise ConfigError(f"the lab's nodes cannot provide {source}")

    def _volume_files(self, volume: Object) -> dict[str, bytes]:
        if source := volume.get("configMap"):
            data = self._data("ConfigMap", source)
        elif source := volume.get("secret"):
            data = self._data("Secret", {**source, "name": source["secretName"]})
        elif source := volume.get("downwardAPI"):
            return {
                item["path"]: field(self._pod, item["fieldRef"]["fieldPath"]).encode()
                for item in source["items"]
            }
        else:
            return {}  # any other volume is an empty folder
        items = source.get("items") or [{"key": key, "path": key} for key in data]
        return {item["path"]: data[item["key"]] for item in items if item["key"] in data}

    def _data(self, kind: str, reference: Object) -> dict[str, bytes]:
        found = self._api.find(kind, reference["name"], self._pod["metadata"]["namespace"])
        if found is None:
            if reference.get("optional"):
                return {}
            raise ConfigError(f'{kind.lower()} "{reference["name"]}" not found')
        text = {} if kind == "Secret" else found.get("data", {})
        encoded = found.get("data" if kind == "Secret" else "binaryData", {})
        return {key: value.encode() for key, value in text.items()} | {
            key: base64.b64decode(value) for key, value in encoded.items()
        }

    def _relocate(self, text: str) -> str:
        if not self._mounts:
            return text
        paths = "|".join(re.escape(mount["mountPath"].rstrip("/")) for mount in self._mounts)
        return re.sub(rf"(?<![\w./-])({paths})(?![\w.-])", lambda m: f"{self.root}{m[0]}", text)


def expand(text: str, variables: dict[str, str]) -> str:
    """Kubernetes' `$(NAME)` references, with `$$` as the escape."""
    return re.sub(
        r"\$\$|\$\(([^)]*)\)", lambda m: "$" if m[0] == "$$" else variables.get(m[1], m[0]), text
    )


def field(pod: Object, path: str) -> str:
    """A value of the downward API."""
    if keyed := re.fullmatch(r"metadata\.(labels|annotations)\['(.+)'\]", path):
        return str(pod["metadata"].get(keyed[1], {}).get(keyed[2], ""))
    section, name = path.split(".")
    return "127.0.0.1" if section == "status" else str(pod[section].get(name, ""))
