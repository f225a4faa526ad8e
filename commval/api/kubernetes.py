"""The pieces of Kubernetes' own API that a spec embeds."""

from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, StringConstraints, model_validator

from commval.api.model import Model

_LABEL_NAME = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_SUBDOMAIN = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*"

_OBJECT_NAME = f"^{_SUBDOMAIN}$"
_LABEL_KEY = f"^({_SUBDOMAIN}/)?{_LABEL_NAME}$"
_LABEL_VALUE = f"^({_LABEL_NAME})?$"
NAME_PATTERN = _OBJECT_NAME
ARGUMENT_PATTERN = r"^[^\x00]*$"
PATTERN_WORDS = {
    ARGUMENT_PATTERN: "an argument: none can hold a NUL character",
    _OBJECT_NAME: "a Kubernetes name: a-z, 0-9, and - or . between them",
    _LABEL_KEY: "a label key, such as example.com/rack",
    _LABEL_VALUE: "a label value: A-Z, a-z, 0-9, and -, _ or . between them",
}

ObjectName = Annotated[str, StringConstraints(max_length=253, pattern=_OBJECT_NAME)]
LabelKey = Annotated[str, StringConstraints(max_length=317, pattern=_LABEL_KEY)]
LabelValue = Annotated[str, StringConstraints(max_length=63, pattern=_LABEL_VALUE)]
PassThrough = dict[str, Any]

CHANNEL_CLAIM, DEVICES_CLAIM = "compute-domain-channel", "commval-devices"
_ONE_SOURCE = "give one of resourceClaimTemplateName and resourceClaimName"


def cel(*rules: tuple[str, str]) -> ConfigDict:
    """Has the API server enforce (rule, message) pairs that a model's validators also check."""
    validations: list[Any] = [{"rule": rule, "message": message} for rule, message in rules]
    return ConfigDict(json_schema_extra={"x-kubernetes-validations": validations})


class LabelRequirement(Model):
    model_config = cel(
        (
            "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
            "In and NotIn need values; Exists and DoesNotExist take none",
        )
    )

    key: LabelKey
    """The label to look at."""
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    """How the label relates to the values."""
    values: list[LabelValue] = Field(default=[], max_length=5000)
    """The values for In and NotIn."""

    @model_validator(mode="after")
    def _values_fit_operator(self) -> Self:
        if (self.operator in ("In", "NotIn")) != bool(self.values):
            raise ValueError("In and NotIn need values; Exists and DoesNotExist take none")
        return self

    def matches(self, labels: dict[str, str]) -> bool:
        found = labels.get(self.key) in self.values if self.values else self.key in labels
        return found == (self.operator in ("In", "Exists"))


class LabelSelector(Model):
    match_labels: dict[LabelKey, LabelValue] = Field(default={}, max_length=64)
    """Labels that a node must all have."""
    match_expressions: list[LabelRequirement] = Field(default=[], max_length=64)
    """Requirements that a node must all meet."""

    def matches(self, labels: dict[str, str]) -> bool:
        return self.match_labels.items() <= labels.items() and all(
            requirement.matches(labels) for requirement in self.match_expressions
        )


class Toleration(Model):
    key: str | None = Field(default=None, max_length=317)
    """The taint's key; with Exists, leave it out to match every taint."""
    operator: Literal["Equal", "Exists"] = "Equal"
    """Whether the value must match too."""
    value: str | None = Field(default=None, max_length=63)
    """The taint's value."""
    effect: Literal["", "NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None
    """The taint's effect; leave it out to match all."""
    toleration_seconds: int | None = None
    """How long a NoExecute taint is tolerated."""


class EnvVar(Model):
    name: str = Field(max_length=253, pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")
    """The variable's name."""
    value: str | None = Field(default=None, max_length=32768)
    """Its value. Quote numbers."""
    value_from: PassThrough | None = None
    """Its source, as in a pod."""


class SecretReference(Model):
    name: ObjectName
    """A Secret in the validation's namespace."""


class PodClaim(Model):
    model_config = cel(
        ("has(self.resourceClaimName) != has(self.resourceClaimTemplateName)", _ONE_SOURCE)
    )

    name: str = Field(max_length=63, pattern=r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$")
    """The claim's name within the pod."""
    resource_claim_template_name: ObjectName | None = None
    """A ResourceClaimTemplate, from which each worker gets a claim of its own."""
    resource_claim_name: ObjectName | None = None
    """A ResourceClaim that all workers share."""

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if bool(self.resource_claim_name) == bool(self.resource_claim_template_name):
            raise ValueError(_ONE_SOURCE)
        if self.name in (CHANNEL_CLAIM, DEVICES_CLAIM):
            raise ValueError(f"the name {self.name} is reserved")
        return self


class Resources(Model):
    requests: dict[str, int | str] = Field(default={}, max_length=32)
    """Added to, or replacing, the worker's requests."""
    limits: dict[str, int | str] = Field(default={}, max_length=32)
    """Added to, or replacing, the worker's limits."""
