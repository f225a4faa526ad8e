"""What healthy hardware reaches: published figures, and floors from the link rate."""
