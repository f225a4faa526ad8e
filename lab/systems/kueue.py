"""The real Kueue, for MPIJobs. None of its webhooks is registered."""

import json
import shutil
import subprocess
from pathlib import Path

from lab import tools
from lab.cluster import Lab
from lab.processes import Process

MODULE, VERSION = "sigs.k8s.io/kueue", "v0.17.0"
API_VERSION = "kueue.x-k8s.io/v1beta2"
_CRDS = tools.HOME / f"kueue-{VERSION}" / "crds"
_CERTIFICATES = Path("/etc/kueue/metrics/certs")  # it insists on this place
_CONFIG = {
    "apiVersion": "config.kueue.x-k8s.io/v1beta2",
    "kind": "Configuration",
    "internalCertManagement": {"enable": False},
    "leaderElection": {"leaderElect": False},
    "webhook": {"certDir": str(_CERTIFICATES)},
    "featureGates": {"VisibilityOnDemand": False},
    "integrations": {"frameworks": ["kubeflow.org/mpijob"]},
}


def build() -> Path:
    program = tools.build_go_program(f"{MODULE}/cmd/kueue", VERSION)
    if not _CRDS.exists():
        found = subprocess.check_output(["go", "mod", "download", "-json", f"{MODULE}@{VERSION}"])
        shutil.copytree(Path(json.loads(found)["Dir"], "config/components/crd/bases"), _CRDS)
    return program


def start(lab: Lab) -> Process:
    lab.kubectl("apply", "--server-side", f"--filename={_CRDS}")
    lab.kubectl("wait", "--for=condition=Established", "--timeout=5m", f"--filename={_CRDS}")
    _CERTIFICATES.mkdir(parents=True, exist_ok=True)
    shutil.copy(lab.plane.certificate, _CERTIFICATES / "tls.crt")
    shutil.copy(lab.plane.key, _CERTIFICATES / "tls.key")
    config = lab.folder / "kueue.json"
    config.write_text(json.dumps(_CONFIG))
    command = [str(build()), f"--config={config}", f"--kubeconfig={lab.kubeconfig}"]
    kueue = Process(command, lab.folder / "kueue.log")
    kueue.wait_until(lambda: b"Starting workers" in kueue.log.read_bytes(), "Kueue")
    return kueue
