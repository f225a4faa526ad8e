"""The matrices and JSON of nvbandwidth."""
