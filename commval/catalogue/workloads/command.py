"""A program of the image. It has no cases: its output says what it tested."""

from commval.catalogue.declaration import Workload

WORKLOAD = Workload(
    cases=lambda workload, shape: [],
    options=("name", "command", "launch", "timeout", "thresholds"),
    in_profiles=False,
)
