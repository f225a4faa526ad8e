"""What runs in the pods: the supervisor, the ranks and the workloads."""
