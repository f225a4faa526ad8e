"""What mpi-operator and the kubelet say only in events reaches the finding."""

import pytest

from commval.loading.loader import parse_spec
from commval_operator.model.snapshot import Children, Domain, Group, Job, WarningEvent
from tests.operator.builders import after, followed, run, worker

CREATING = (worker("a"), worker("b", ready=False, started=False, reason="ContainerCreating"))


def findings(seconds, pods, event):
    domain = Domain("d", noticed=True)
    group = Group("g", "g", Children(after(seconds), Job(), domain, pods, (event,)))
    progress = followed(parse_spec({}), group, run(launched=True, compute_domain=True))
    return [each for action in progress.actions for each in action.findings]


@pytest.mark.parametrize(("at", "ends"), [(1, True), (-1, False)])
def test_an_invalid_job_ends_at_once_although_it_never_gets_a_status(at, ends):
    invalid = WarningEvent(after(at), "ValidationError", "Found validation errors: metadata.name")
    assert ["metadata.name" in each.message for each in findings(2, (), invalid)] == [True] * ends


def test_a_channel_that_cannot_be_prepared_points_to_the_dra_driver():
    taken = WarningEvent(after(1), "FailedPrepareDynamicResources", "channel 0 already allocated")
    assert findings(1800, CREATING, taken) == []
    (found,) = findings(1801, CREATING, taken)
    assert "the worker on b" in found.message
    assert "channel 0 already allocated" in found.message
    assert "DRA driver" in found.next_step


def test_a_runtime_class_that_does_not_exist_ends_at_once_and_is_named():
    refusal = 'pods "g-worker-0" is forbidden: pod rejected: RuntimeClass "nvidai" not found'
    (found,) = findings(2, (), WarningEvent(after(1), "MPIJobFailed", refusal))
    assert (found.kind, '"nvidai"' in found.message) == ("SetupError", True)
    assert "spec.runtimeClassName" in found.next_step
