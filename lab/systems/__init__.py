"""What `make test-systems` runs on: real kubelets, Kueue and Slurm, in namespaces of their own."""

from lab import tools

CACHE = tools.HOME / "systems"
