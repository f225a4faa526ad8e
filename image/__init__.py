"""What the container images are made from, and the check that builds and runs them."""
