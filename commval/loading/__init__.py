"""Files in, with errors that name the cause."""
