"""What a user's job leaves: PyTorch's logs and flight-recorder dumps, and NCCL's RAS reports."""
