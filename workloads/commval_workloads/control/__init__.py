"""What joins a rank to the supervisor. Only `job` may import more than the standard library."""
