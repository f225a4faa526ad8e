"""Real etcd, kube-apiserver, controller manager and scheduler, as processes on loopback."""

import json
import secrets
from pathlib import Path

from lab import tools
from lab.api import Api, ApiError
from lab.processes import LOOPBACK, Ports, Process

# Without kubelets the node lifecycle controller would mark every node dead, and the endpoint
# controllers refuse loopback addresses. The others that are left out have no work here.
CONTROLLERS = (
    "clusterrole-aggregation",
    "deployment",
    "garbagecollector",
    "job",
    "namespace",
    "podgc",
    "replicaset",
    "resource-claim-controller",
    "resourcequota",
    "root-ca-cert-publisher",
    "serviceaccount",
    "ttl-after-finished",
)


class ControlPlane:
    def __init__(self, folder: Path, ports: Ports, namespace: str) -> None:
        self._folder = folder
        self._etcd_url = f"http://{LOOPBACK}:{ports.reserve()}"
        self._etcd_peer_url = f"http://{LOOPBACK}:{ports.reserve()}"
        self._token = secrets.token_hex(16)
        self._processes: dict[str, Process] = {}
        self.port = ports.reserve()
        self.url = f"https://{LOOPBACK}:{self.port}"
        # The API server makes this pair itself, which spares the lab a certificate library.
        self.certificate = folder / "pki" / "apiserver.crt"
        self.key = folder / "pki" / "apiserver.key"
        self.kubeconfig = folder / "kubeconfig"
        self.api = Api(self.url, self.certificate, self._token, namespace)

    def start_storage(self) -> None:
        """Starts etcd and the API server."""
        (self._folder / "tokens.csv").write_text(f"{self._token},admin,admin,system:masters\n")
        self.write_kubeconfig(self.kubeconfig, self._token, self.api.namespace)
        self._start(
            "etcd",
            f"--data-dir={self._folder / 'etcd'}",
            f"--listen-client-urls={self._etcd_url}",
            f"--advertise-client-urls={self._etcd_url}",
            f"--listen-peer-urls={self._etcd_peer_url}",
            f"--initial-advertise-peer-urls={self._etcd_peer_url}",
            f"--initial-cluster=default={self._etcd_peer_url}",
            "--unsafe-no-fsync",
        )
        self.start_api_server()

    def start_controllers(self, *more: str) -> None:
        """Call it after installing CRDs: the garbage collector finds new kinds only every 30 s."""
        common = (
            f"--kubeconfig={self.kubeconfig}",
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=500",
            "--kube-api-burst=1000",
        )
        self._start(
            "kube-controller-manager",
            *common,
            f"--controllers={','.join(CONTROLLERS + more)}",
            f"--root-ca-file={self.certificate}",
        )
        self._start("kube-scheduler", *common)

    def start_api_server(self) -> None:
        self._start(
            "kube-apiserver",
            f"--etcd-servers={self._etcd_url}",
            f"--bind-address={LOOPBACK}",
            f"--advertise-address={LOOPBACK}",
            f"--secure-port={self.port}",
            f"--cert-dir={self.certificate.parent}",
            f"--token-auth-file={self._folder / 'tokens.csv'}",
            f"--service-account-key-file={self.key}",
            f"--service-account-signing-key-file={self.key}",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--authorization-mode=RBAC",
            "--allow-privileged",  # As in any real cluster. Pod Security still decides.
            # With the proxy hiding the newer versions, it passes for Kubernetes 1.32 or 1.33.
            "--runtime-config=resource.k8s.io/v1beta1=true,resource.k8s.io/v1beta2=true",
            "--endpoint-reconciler-type=none",
            "--kubelet-preferred-address-types=InternalIP",
            # The strictest clusters check who may set an owner reference.
            "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
            "--disable-admission-plugins=TaintNodesByCondition",
        ).wait_until(self._ready, "kube-apiserver")

    def stop_api_server(self) -> None:
        self._processes.pop("kube-apiserver").kill()

    def stop(self) -> None:
        while self._processes:
            self._processes.popitem()[1].kill()

    def write_kubeconfig(self, path: Path, token: str, namespace: str, url: str = "") -> Path:
        cluster = {"server": url or self.url, "certificate-authority": str(self.certificate)}
        context = {"cluster": "lab", "user": "lab", "namespace": namespace}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "lab", "cluster": cluster}],
            "users": [{"name": "lab", "user": {"token": token}}],
            "contexts": [{"name": "commval-lab", "context": context}],
            "current-context": "commval-lab",
        }
        path.touch(mode=0o600)
        path.write_text(json.dumps(config, indent=2))
        return path

    def _start(self, program: str, *arguments: str) -> Process:
        process = Process([tools.BIN / program, *arguments], self._folder / f"{program}.log")
        self._processes[program] = process
        return process

    def _ready(self) -> bool:
        try:
            return self.certificate.exists() and bool(self.api.request("GET", "/readyz"))
        except ApiError:
            return False
