"""The Kubernetes operator: turns CommValidations into MPIJobs and their logs into verdicts."""
