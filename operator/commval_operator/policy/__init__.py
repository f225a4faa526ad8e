"""Every decision, as pure functions of a snapshot. `reconcile` is the way in."""
