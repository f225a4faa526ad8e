"""Runs the lab's pods in the real images, where the lab alone would run them as processes."""

import os
from collections.abc import Sequence
from pathlib import Path

from image.buildah import Buildah
from lab.api import Object
from lab.cluster import Lab
from lab.processes import LOOPBACK, Process
from lab.standins.sandbox import Sandbox, expand, field

_CREDENTIALS = "/var/run/secrets/kubernetes.io/serviceaccount"
# Open MPI and gloo pass over loopback unless told, and it is the only network here.
_USE_LOOPBACK = {
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "OMPI_MCA_if_base_do_not_resolve": "1",
    "GLOO_SOCKET_IFNAME": "lo",
}


class Containers:
    def __init__(self, buildah: Buildah, lab: Lab) -> None:
        self._buildah = buildah
        self._lab = lab
        self._hosts = lab.folder / "etc-hosts"
        self._hosts.write_text(f"{LOOPBACK} localhost\n")
        self.running: dict[str, Process] = {}

    def add_host(self, address: str, *names: str) -> None:
        """Stands in for the cluster's DNS."""
        with self._hosts.open("a") as hosts:
            print(address, *names, file=hosts)

    def start(self, target: str, pod: Object, more_arguments: Sequence[str] = ()) -> Process:
        """Runs the pod's command, with its environment and volumes."""
        name, container = pod["metadata"]["name"], pod["spec"]["containers"][0]
        environment = {
            "KUBERNETES_SERVICE_HOST": LOOPBACK,
            "KUBERNETES_SERVICE_PORT": str(self._lab.plane.port),
            **_USE_LOOPBACK,
        }
        for variable in container.get("env", []):
            source = variable.get("valueFrom")
            environment[variable["name"]] = (
                field(pod, source["fieldRef"]["fieldPath"])
                if source
                else expand(variable.get("value", ""), environment)
            )
        command = self._buildah.command(
            target,
            [*container["command"], *container.get("args", []), *more_arguments],
            environment,
            {**self._volumes(pod), "/etc/hosts": self._hosts},
            hostname=pod["spec"].get("hostname", name[:63]),
        )
        self.running[name] = Process(command, self._lab.folder / f"{name}.log", os.environ)
        return self.running[name]

    def stop(self) -> None:
        for process in self.running.values():
            process.kill()

    def _volumes(self, pod: Object) -> dict[str, Path]:
        folder = self._lab.folder / "containers" / pod["metadata"]["name"]
        sandbox = Sandbox(self._lab.api, pod, folder, folder)
        sandbox.write_files()
        paths = [mount["mountPath"] for mount in pod["spec"]["containers"][0]["volumeMounts"]]
        volumes = {path: sandbox.path(path) for path in paths}
        if credentials := volumes.pop(_CREDENTIALS, None):
            # buildah would follow the image's /var/run link out of the container.
            volumes[_CREDENTIALS.removeprefix("/var")] = credentials
            account = pod["spec"]["serviceAccountName"]
            (credentials / "token").write_text(self._lab.api.token(account))
            (credentials / "ca.crt").write_text(self._lab.plane.certificate.read_text())
            (credentials / "namespace").write_text(pod["metadata"]["namespace"])
        for volume in volumes.values():
            _lay_out_as_kubelet(volume)
        return volumes


def _lay_out_as_kubelet(volume: Path) -> None:
    """Root's files, readable by all, linked from a folder that all may write to."""
    files = list(volume.iterdir())
    volume.chmod(0o1777)
    for file in files:
        data = volume / "..data"
        data.mkdir(exist_ok=True)
        data.chmod(0o755)
        file.rename(data / file.name).chmod(0o644)
        file.symlink_to(f"..data/{file.name}")
