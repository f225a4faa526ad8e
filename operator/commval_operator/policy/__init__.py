"""Decisions, one policy a file: pure functions of what was observed and of the time."""
