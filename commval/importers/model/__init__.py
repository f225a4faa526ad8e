"""What a file held, in terms that all the tools share."""
