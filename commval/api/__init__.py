"""What a user applies, and the status that they read back."""
