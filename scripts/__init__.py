"""Maintainers' tools. Not part of the distribution."""
