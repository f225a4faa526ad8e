"""The moving parts: it builds snapshots, and carries out the steps that the policies return."""
