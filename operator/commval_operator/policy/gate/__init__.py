"""A gate's decisions: which nodes wait for a pass, and when they are tested."""
