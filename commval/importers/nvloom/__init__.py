"""The matrices of nvloom."""
