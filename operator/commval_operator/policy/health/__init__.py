"""The one owner of a node's health: its record, its state, and the marks that show it."""
