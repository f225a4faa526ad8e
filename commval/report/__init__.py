"""The verdict as users read and store it."""
