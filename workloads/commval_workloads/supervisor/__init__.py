"""Runs a plan under mpirun and gathers its evidence. It imports neither torch nor MPI."""
