"""The tables and JSON of nccl-tests."""
