"""What the CLI asks a cluster, with the user's own credentials."""
