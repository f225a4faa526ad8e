"""One mpirun: its hosts, its command, what its ranks say, and why it ended."""
