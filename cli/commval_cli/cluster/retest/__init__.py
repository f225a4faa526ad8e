"""`commval retest`: the smallest validation that can clear what stands against a node."""
