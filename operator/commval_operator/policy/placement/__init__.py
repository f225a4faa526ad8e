"""Before a run: which nodes form a group, which of them take part, and whose turn it is."""
