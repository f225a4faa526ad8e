"""A local cluster for the demo and the end-to-end tests. Not part of the distribution."""
