"""Adapters that put an inference library where a workload has commval's own kernels.

Each imports its library only when asked to, and keeps what it opens: these libraries hold their
state for the life of the process, so each library workload gets a launch of its own.
"""
