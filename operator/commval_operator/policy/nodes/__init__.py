"""Decisions about single nodes, outside any validation: their standing, marks and condition."""
