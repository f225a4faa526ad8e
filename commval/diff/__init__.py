"""Compares two reports by rack and case, beyond their noise. It does no I/O."""
