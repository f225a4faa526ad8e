"""How the workers of a run over the network get the NICs."""

from enum import StrEnum

from commval.api.model import Model


class NetworkPreset(StrEnum):
    AUTO = "auto"
    NONE = "none"
    AWS_EFA = "aws-efa"
    AWS_ROCE = "aws-roce"
    AWS_EFA_DRA = "aws-efa-dra"
    GKE_MULTI_NETWORK = "gke-multi-network"
    GKE_DRA = "gke-dra"
    AZURE = "azure"
    AZURE_DRA = "azure-dra"
    OCI_VIRTUAL_FUNCTIONS = "oci-virtual-functions"
    OCI_INFINIBAND = "oci-infiniband"
    OCI_ROCE = "oci-roce"
    COREWEAVE_ROCE = "coreweave-roce"
    COREWEAVE = "coreweave"
    NETWORK_OPERATOR = "network-operator"


class Network(Model):
    preset: NetworkPreset = NetworkPreset.AUTO
    """auto picks by what the nodes offer, unless the spec asks for NICs itself. A named preset is
    used on any provider. The spec's own devices, annotations and env outrank it."""
    privileged: bool = False
    """Lets the preset add host paths, the host's network or a privileged container."""
