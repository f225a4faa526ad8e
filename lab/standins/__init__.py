"""Stand-ins for what needs hardware: nodes, the ComputeDomain driver, and an MPIJob controller."""
