"""Data only: what is observed, what is stored, and what a policy may ask for."""
