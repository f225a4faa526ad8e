"""Validates GPU interconnects and names the part to pull."""

__version__ = "0.3.0"
