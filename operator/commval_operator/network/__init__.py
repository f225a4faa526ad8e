"""What gives a pod the NICs on each platform, as data."""
