"""What the checks read and what they say. Nothing here decides."""
